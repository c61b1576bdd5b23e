"""What every layer shares: errors, arrays, threads, compilation, limits and printed tables."""
