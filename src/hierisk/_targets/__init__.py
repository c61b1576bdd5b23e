"""y in the forms that callers have it in, for estimators and metrics alike."""
