"""Prediction error variances without inverting the equations."""
