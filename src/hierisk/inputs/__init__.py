"""A caller's X and y in the forms that they come in, for estimators and metrics alike."""
