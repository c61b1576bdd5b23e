"""What we believe about a string of symbols."""
