"""Which rows a batch gets."""
