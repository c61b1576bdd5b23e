"""Posteriors: the probability distribution of each row's true labels."""
