"""GitHub's Markdown, written so that users' text stays text and a comment stays within its size."""

import re
from collections.abc import Iterable, Sequence

from vkfarm.util.text import printable

_SYNTAX = re.compile(r"[\\`*_\[\]<>&|~$#]")
# GitHub finds mentions, references, addresses and emoji after escapes are read, so only a zero-width space stops them.
_LINKED = re.compile(r"(?i)(?<=[@#:])(?=\S)|(?<=www)(?=\.)|(?<=gh)(?=-\d)")
_HASH = re.compile(r"(?i)\b[0-9a-f]{7,}\b")


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def one_line(text: str, most: int) -> str:
    return clipped(" ".join(printable(text[: 2 * most]).split()), most)


def plain(text: str, most: int = 120) -> str:
    """Escape text for the middle of a line or a cell."""
    text = _HASH.sub(lambda found: "\u200b".join(re.findall(".{1,6}", found[0])), one_line(text, most))
    return _SYNTAX.sub(r"\\\g<0>", _LINKED.sub("\u200b", text))


def code(text: str, most: int = 200) -> str:
    text = one_line(text, most)
    ticks = _longer_ticks(text, 1)
    padding = " " * ("`" in text)
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def cell_code(text: str, most: int = 200) -> str:
    """Return code for a table, where a bar ends the cell even inside code."""
    return code(text, most).replace("|", "\\|")


def fenced(text: str, language: str = "text") -> str:
    ticks = _longer_ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def log(text: str, most_lines: int = 12) -> str:
    lines = printable(clipped(text.strip(), 1500)).split("\n")
    return fenced("\n".join(lines if len(lines) <= most_lines else [*lines[:most_lines], "…"]))


def _longer_ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def size(text: str) -> int:
    """Return the size in bytes, which are never fewer than the characters by any way of counting them."""
    return len(text.encode())


def within(parts: Iterable[str], room: int) -> list[str]:
    """Return the first parts that fit, with a blank line after each."""
    taken = []
    for part in parts:
        room -= size(part) + 2
        if room < 0:
            break
        taken.append(part)
    return taken


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], total: int, room: int) -> str:
    """Return a table of the first of `total` rows that fit, and a count of the others."""
    lines = within((f"| {' | '.join(cells)} |" for cells in rows), room)
    head = [f"| {' | '.join(headings)} |", "|" + " --- |" * len(headings)]
    return "\n".join([*head, *lines, *(["", left_out(total - len(lines))] if len(lines) < total else [])])


def left_out(number: int) -> str:
    return f"{number:,} more left out for lack of room."


def folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"
