"""Sparse linear algebra. Nothing here knows genetics."""
