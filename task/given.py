"""Values that a user gave, which Python itself may be unable to print or to store."""

from hushfed.task.errors import InputError

_MOST_DIGITS = 100
_TOO_LONG = 10**_MOST_DIGITS
LONG_NUMBER = f"a number of over {_MOST_DIGITS} digits"


def is_too_long(value: object, depth: int = 10) -> bool:
    """Whether it is, or holds, a whole number that no setting has a use for."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return depth > 0 and any(is_too_long(part, depth - 1) for part in value)
    return isinstance(value, int) and abs(value) >= _TOO_LONG


def check_length(name: str, value: object) -> None:
    if is_too_long(value):
        raise InputError(f"{name} cannot be {LONG_NUMBER}")


def shown(value: object) -> str:
    """A short `repr`, on one line."""
    try:
        return LONG_NUMBER if is_too_long(value) else f"{value!r:.60}".replace("\n", " ")
    except (ValueError, RecursionError):  # over 4,300 digits, or nested too deeply
        return f"a very large {type(value).__name__}"


def on_one_line(text: str) -> str:
    """With line breaks and a terminal's control codes spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_utf8(text: str) -> str:
    """With a mark for each byte of an argument or a file's name that was not UTF-8."""
    return "".join("\ufffd" if "\ud800" <= letter <= "\udfff" else letter for letter in text)


def is_text(text: str) -> bool:
    return as_utf8(text) == text


def check_text(name: str, text: str) -> None:
    if not is_text(text):
        raise InputError(f"{name} is not UTF-8 text: {shown(as_utf8(text))}")
