"""A check yields findings: what is in order, what is worth knowing, and what must be fixed."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "fault"]
    text: str
    fix: str = ""
