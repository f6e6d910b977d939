"""REML without a factor: iterative solves, and traces from simulated records."""
