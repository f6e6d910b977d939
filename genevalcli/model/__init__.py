"""From a config and its tables to the one model form that every engine takes."""
