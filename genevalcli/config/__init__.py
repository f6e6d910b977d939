"""The config: its schema, and loading with messages that give the line."""
