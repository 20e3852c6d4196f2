"""Text that every store and encoder accepts."""


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD. A surrogate pair becomes the character it spells."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\x00", "\ufffd")


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet shows as text, and never runs as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
