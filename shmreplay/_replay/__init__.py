"""What makes a table's rows an env's steps: roles, episodes, returns, frames and autoresets."""
