"""Gibbs sampling with a major gene."""
