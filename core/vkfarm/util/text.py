"""These helpers word messages."""

import difflib
from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def printable(text: str) -> str:
    """Return users' text without the control characters that could move a cursor or turn the line round."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text.replace("\r\n", "\n"))


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about a misspelt word, or an empty string when nothing is close."""
    spellings = {name.casefold(): name for name in sorted(known)}
    close = difflib.get_close_matches(word[:200].casefold(), spellings, n=1)
    return f"; did you mean '{spellings[close[0]]}'?" if close else ""


def shortened(text: str, length: int = 80) -> str:
    """Return users' text, cut to fit in a message."""
    return text if len(text) <= length else text[: length - 3] + "..."
