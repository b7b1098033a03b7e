"""Adapters for other libraries. Each module needs its extra, and imports it when imported."""
