"""Running Markov chains of any kind, and judging them. This knows no genetics."""
