"""Flow exports to the flow table."""
