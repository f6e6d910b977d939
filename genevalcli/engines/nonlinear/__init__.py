"""Engines for nonlinear curves: the linearised method here, and MCMC in `mcmc`."""
