"""The two ways to go wrong that are not the backend's."""

from collections.abc import Iterable
from difflib import get_close_matches

# Of an exception's text. An entry can match on words anywhere within it.
MAX_TEXT = 1_000_000


class UsageError(Exception):
    """The run cannot be made as asked. The message is shown as one line, and the exit code is 2."""


class HarnessError(Exception):
    """A suite is declared wrongly, or its oracle cannot judge. No limitation excuses this."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause that offers the nearest choice, or else a short list of choices in full."""
    known = sorted(set(choices))
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"; did you mean {nearest[0]!r}?"
    return f"; choose from {', '.join(known)}" if 0 < len(known) <= 16 else ""


def text_of(error: BaseException) -> str:
    """A backend's exception can hold anything, and its `__str__` can fail too."""
    try:
        text = str(error)
    except Exception:
        return "(its text cannot be read)"
    # A file name that is not UTF-8 brings lone surrogates, which no file or pipe takes.
    return text[:MAX_TEXT].encode(errors="backslashreplace").decode()


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(text_of(error).split())}"


def type_names(error: BaseException) -> tuple[str, ...]:
    """Of its class and that class's bases, by any of which an entry may expect it."""
    return tuple(cls.__name__ for cls in type(error).__mro__[:-1])


def printable(text: str) -> str:
    """Without the control characters by which a backend's message could drive a terminal or break XML."""
    return "".join(c if c.isprintable() or c == "\n" else " " if c.isspace() else "?" for c in text)
