"""Blind ratings of captions: sheets for raters, their answers, and the scores that follow."""
