"""Flagged flows, grouped into explained incidents."""
