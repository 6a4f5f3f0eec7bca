"""`--state`: what one run of a scan leaves for the next. docs/unattended.md says how it works."""
