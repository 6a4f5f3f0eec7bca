"""Text from traffic or files, made safe to show. This module is light enough for `--help`."""


def printable(text: str) -> str:
    """Spells out control and direction-changing characters, which could redraw a terminal or a page."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
