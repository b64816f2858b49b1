"""Maintainers give the bot `/vkfarm` commands in comments."""

import re
from dataclasses import dataclass

from vkfarm.errors import InputError
from vkfarm.report.markdown import MARKER

LONGEST = 1000
USAGE = "The commands are `/vkfarm run [SHA] [FILTER]`, `/vkfarm cancel` and `/vkfarm accept SHA REASON`."
_COMMAND = re.compile(r" {0,3}/vkfarm(\s|$)", re.IGNORECASE)
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
_LINE_END = re.compile(r"\r\n?|\n")
"""These are Markdown's line ends. By the others that `splitlines` knows, a command could escape from a quote."""
_HASH = re.compile(r"[0-9a-f]{7,40}", re.IGNORECASE)


@dataclass(frozen=True)
class RunCommand:
    commit: str = ""
    only: tuple[str, ...] = ()


@dataclass(frozen=True)
class CancelCommand:
    pass


@dataclass(frozen=True)
class AcceptCommand:
    commit: str
    reason: str


def command_line(body: str) -> str:
    """Return a comment's first command, if any. Code blocks are skipped, as is the bot's text, which quotes logs."""
    fence = ""
    for line in [] if body.startswith(MARKER) else _LINE_END.split(body):
        found = _FENCE.match(line[:LONGEST])
        if fence:
            fence = "" if found and found[1].startswith(fence) and line.strip() == found[1] else fence
        elif found:
            fence = found[1]
        elif _COMMAND.match(line):
            return line.strip()[:LONGEST]
    return ""


def parse(line: str) -> RunCommand | CancelCommand | AcceptCommand:
    _, verb, *words = line.split() if len(line.split()) > 1 else ("", "")
    bare = [word.strip("`'\"") for word in words]
    commit = bare[0].lower() if bare and _HASH.fullmatch(bare[0]) else ""
    match verb.lower():
        case "run":
            return RunCommand(commit, tuple(bare[bool(commit) :]))
        case "cancel":
            return CancelCommand()
        case "accept" if commit and words[1:]:
            return AcceptCommand(commit, " ".join(words[1:]))
    raise InputError(USAGE)
