"""REML and Gibbs steps for the parameters of residual structures."""
