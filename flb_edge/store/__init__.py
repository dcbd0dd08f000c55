"""Finding, downloading, converting and keeping models."""
