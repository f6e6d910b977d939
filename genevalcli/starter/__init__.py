"""A first config for a user's own files."""
