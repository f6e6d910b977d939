"""What `geneval check` finds: the structure of the data, and what a run would cost."""
