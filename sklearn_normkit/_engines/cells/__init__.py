"""The engines for cells: each channel of each group of rows has its own statistics."""
