"""Decoding rules and methods, in NumPy and plain text. Nothing here imports llama.cpp."""
