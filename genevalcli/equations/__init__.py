"""Henderson's mixed-model equations: multiply, assemble, solve and invert."""
