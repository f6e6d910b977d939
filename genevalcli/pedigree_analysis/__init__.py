"""A pedigree on its own: what `geneval pedigree` works out and writes."""
