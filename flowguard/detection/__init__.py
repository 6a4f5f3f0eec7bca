"""Logits to verdicts, and verdicts to explained incidents."""
