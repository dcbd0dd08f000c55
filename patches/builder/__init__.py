"""Builds the tuned engine. It runs before flb-edge is installed, so it imports none of it."""
