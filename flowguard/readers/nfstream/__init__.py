"""nfstream, in a child process: it names applications, and with `--meter nfstream` meters the flows."""
