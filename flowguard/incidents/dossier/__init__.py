"""What a scan saw of one host, or of one conversation, and why it was flagged or not."""
