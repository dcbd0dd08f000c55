"""One module for each benchmark: its files, its counts and its metrics."""
