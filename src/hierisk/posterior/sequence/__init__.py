"""Posteriors over strings of symbols."""
