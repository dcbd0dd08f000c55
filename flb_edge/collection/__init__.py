"""Captioning whole folders: finding photos, and keeping their captions beside them."""
