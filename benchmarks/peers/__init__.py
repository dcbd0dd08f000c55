"""One caption by flb-edge and by each of its peers."""
