"""The `/vkfarm` commands in comments."""

import re
from dataclasses import dataclass

from vkfarm.errors import InputError
from vkfarm.report.markdown import MARKER

LONGEST = 1000
USAGE = "The commands are `/vkfarm run [SHA] [FILTER]`, `/vkfarm cancel` and `/vkfarm accept SHA REASON`."
_COMMAND = re.compile(r" {0,3}/vkfarm(\s|$)", re.IGNORECASE)
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
_LINE_END = re.compile(r"\r\n?|\n")
"""Markdown's own. `splitlines` knows more, by which a command could leave the quote that a maintainer replies to."""
_HASH = re.compile(r"[0-9a-f]{7,40}", re.IGNORECASE)


@dataclass(frozen=True)
class Run:
    commit: str = ""
    only: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cancel:
    pass


@dataclass(frozen=True)
class Accept:
    commit: str
    reason: str


def command_line(body: str) -> str:
    """A comment's first command, if any. Quoted code is none, nor is the bot's own text, which quotes compiler logs."""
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


def parse(line: str) -> Run | Cancel | Accept:
    _, verb, *words = line.split() if len(line.split()) > 1 else ("", "")
    bare = [word.strip("`'\"") for word in words]
    commit = bare[0].lower() if bare and _HASH.fullmatch(bare[0]) else ""
    match verb.lower():
        case "run":
            return Run(commit, tuple(bare[bool(commit) :]))
        case "cancel":
            return Cancel()
        case "accept" if commit and words[1:]:
            return Accept(commit, " ".join(words[1:]))
    raise InputError(USAGE)
