"""Readers: samplers, parallel batches, hindsight and cursors."""
