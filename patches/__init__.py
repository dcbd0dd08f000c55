"""Patches to the pinned llama-cpp-python, and the project that builds it with them."""
