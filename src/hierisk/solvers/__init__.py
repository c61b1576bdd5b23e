"""Which allowed prediction has the most weight. Solvers see weights and structure, never a loss."""
