"""The allowed string of greatest weight, where each position weighs each symbol."""
