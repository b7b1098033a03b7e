"""Helpers that know nothing of rings: checks, nesting, files, waiting and threads."""
