"""Any value as text that can be logged and sent."""


def text_of(value: object) -> str:
    """`str(value)`, with each lone surrogate spelt out. It never raises."""
    try:
        text = str(value)
    except (Exception, SystemExit):
        return f"<{type(value).__name__} that cannot be shown>"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
