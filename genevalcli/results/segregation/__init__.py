"""What is reported of a major gene."""
