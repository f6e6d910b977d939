"""The posterior of one QTL, or of an unknown number."""
