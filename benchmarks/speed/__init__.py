"""Every subcommand, input format and output format, timed beside the peers that are installed."""
