"""What Gibbs chains measure on their draws of the effects, and how they keep it."""
