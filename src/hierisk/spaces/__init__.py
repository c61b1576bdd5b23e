"""Which predictions are allowed: plain, immutable data."""
