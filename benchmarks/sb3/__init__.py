"""The asynchronous classes beside plain Stable-Baselines3: how well and how fast they learn."""
