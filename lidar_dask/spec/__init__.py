"""What to compute: options, features, columns and integer grids. Every other layer follows these tables."""
