"""MCMC for nonlinear curves: the steps that the samplers of the second stage lack."""
