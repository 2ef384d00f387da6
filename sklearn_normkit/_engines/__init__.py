"""Summarize and apply: the loops over data, in every array library."""
