"""BLUP, REML and Gibbs sampling. Each takes a `Model` and returns a `Fit`."""
