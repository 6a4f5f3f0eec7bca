"""Labelled data, how it is held out, and what is measured on it. Nothing here trains a network."""
