"""Text alone: sentences, lengths, stop strings, JSON schemas and the things that a caption names."""
