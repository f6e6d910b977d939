"""Pedigrees: checks, ordering, inbreeding and the inverse relationship matrix."""
