"""Simulated populations with known breeding values."""
