"""LeRobot datasets of version 2.1 and 3."""
