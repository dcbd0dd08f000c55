"""Keeping a model alive: placement, fallback, the child process and batching."""
