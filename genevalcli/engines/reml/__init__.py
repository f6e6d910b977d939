"""Restricted maximum likelihood."""
