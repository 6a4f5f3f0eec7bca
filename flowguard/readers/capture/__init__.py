"""Packet captures to the flow table."""
