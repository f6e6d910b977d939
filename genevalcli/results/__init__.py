"""From a fit to the tables, the record and the summary that users read."""
