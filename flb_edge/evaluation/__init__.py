"""Measuring hallucination: runs, scorers, statistics and reports. No caption depends on this."""
