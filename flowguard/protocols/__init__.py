"""What flowguard knows of each protocol: one module each, from its parser to its features."""
