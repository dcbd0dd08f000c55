"""Captions inside the photos themselves."""
