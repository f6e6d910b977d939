"""Nonlinear curves: a first stage of records, under a second of their parameters."""
