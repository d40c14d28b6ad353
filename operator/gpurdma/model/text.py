"""Text that a node wrote stays text, wherever it is shown."""


def printable(text: str) -> str:
    """Spell out control and formatting characters, which could forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
