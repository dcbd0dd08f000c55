"""The default method: write several drafts, check each of their claims, and keep what holds."""
