"""Writers: single streams, vector envs, and the tap that records what they add."""
