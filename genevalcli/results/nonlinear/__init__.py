"""What is reported of a nonlinear curve."""
