"""What the page shows, as the JSON that its script reads. `formats/html.py` puts the page together."""
