"""Posterior modes and Laplace estimates, for models that are not plainly Gaussian."""
