"""Reading given rows: by id, or each once."""
