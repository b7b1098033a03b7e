"""A ring of rows with any fields. It knows nothing of envs."""
