"""What we believe about the truth."""
