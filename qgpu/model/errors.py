"""Errors whose text is meant for a person: each names the cause and the fix."""


class QGPUError(Exception):
    """Shown as one line, never as a traceback."""


class InvalidInput(QGPUError):
    """The mistake is in what a user wrote."""


def quoted(value: object, limit: int = 80) -> str:
    """A user's text, made safe and short enough to stand in a message."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")
