"""Logit arithmetic: First Logit Boosting, its contrastive rivals, and beam search."""
