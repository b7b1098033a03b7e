"""Running envs and policies, and getting weights to them."""
