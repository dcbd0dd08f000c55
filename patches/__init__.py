"""Optional patches to the pinned llama-cpp-python."""
