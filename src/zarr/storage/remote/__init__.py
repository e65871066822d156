"""Stores that are reached by requests: through obstore, or through fsspec."""
