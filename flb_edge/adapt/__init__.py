"""What needs PyTorch and transformers: the adapt extra. Nothing else in the package imports this."""
