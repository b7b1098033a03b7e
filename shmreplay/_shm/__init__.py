"""Named shared memory: its segments, locks and lifetime. All that differs between systems."""
