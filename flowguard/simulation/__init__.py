"""Seeded traffic for training, made as rows of the flow table. Nothing is ever sent."""
