"""What `explain` writes: a view for the terminal, and a JSON document."""
