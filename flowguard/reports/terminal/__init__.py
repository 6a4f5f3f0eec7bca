"""The parts of the terminal view, which `formats/table.py` puts together."""
