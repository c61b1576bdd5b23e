"""Which strings of symbols are allowed."""
