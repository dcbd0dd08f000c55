"""One tile through our encoder and through its peer's."""
