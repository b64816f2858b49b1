"""Why one benchmark has no plan. A fault becomes that benchmark's result, and the others go on."""

import difflib
from collections.abc import Iterable

from vkfarm.errors import VkfarmError


class Fault(VkfarmError):
    """The shader does not build, or the manifest does not fit it."""


class Unsupported(Fault):
    """The pool lacks something that the benchmark needs."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word; empty when nothing is close."""
    spellings = {name.casefold(): name for name in sorted(known)}
    close = difflib.get_close_matches(word[:200].casefold(), spellings, n=1)
    return f"; did you mean '{spellings[close[0]]}'?" if close else ""


def shortened(text: str, length: int = 80) -> str:
    """Users' text, cut to fit in a message."""
    return text if len(text) <= length else text[: length - 3] + "..."
