"""Bytes to the flow table."""
