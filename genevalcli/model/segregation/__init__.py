"""A major gene beside the polygenes, as a part of the model."""
