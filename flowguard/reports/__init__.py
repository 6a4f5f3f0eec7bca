"""The result document, and one renderer per format."""
