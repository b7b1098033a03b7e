"""Running envs and policies."""
