"""Adding rows to streams, and rewriting them."""
