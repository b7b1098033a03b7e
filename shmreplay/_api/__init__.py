"""Table and ReplayBuffer, which put the layers below together."""
