"""Residuals that are correlated along a series, or whose SD follows a column."""
