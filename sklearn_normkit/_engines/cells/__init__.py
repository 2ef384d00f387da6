"""Engines for batches in which each group of rows has statistics of its own."""
