"""One adapter for each family of envs. adapter.py says how to add a family."""
