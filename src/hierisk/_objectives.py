"""What a loss hands to a solver."""
