"""What follows a Gibbs chain: tables on request, scores of models, and other priors."""
