"""This module shortens the names of benchmarks and devices for a terminal."""

import re
from collections.abc import Sequence

from vkfarm.report.model import Report

_PART = re.compile(r"/|,(?=\w+=)")
_CALL = re.compile(r"(\w+)\(([^()]+)\)")
_DECORATION = re.compile(
    r"\((?:R|TM)\)|\bGeForce | Graphics\b| Device \((?:Subzero|LLVM)[^()]*\)|LLVM [\d.]+, "
    r"| \((?:RADV |0x|DG\d|[A-Z]{3} G)[^()]*\)",
    re.IGNORECASE,
)


def without_shared_parts(cases: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return the parts that all the cases share, and what is left of each. Distinct cases stay distinct."""
    calls = {case: call for case in cases if (call := _CALL.fullmatch(case))}
    operations = {call[1] for call in calls.values()}
    if len(calls) == len(set(cases)) > 1 and len(operations) == 1:
        common, arguments = without_shared_parts([call[2] for call in calls.values()])
        title = operations.pop() + (f"({common})" if common else "")
        return title, {case: arguments[call[2]] for case, call in calls.items()}
    parts = {case: _PART.split(case) for case in cases}
    shared = [part for part in parts[cases[0]] if all(part in own for own in parts.values())]
    left = {case: _joined([part for part in own if part not in shared], case) for case, own in parts.items()}
    if len(parts) == 1 or len(set(left.values()) - {""}) < len(parts):
        return "", {case: case for case in cases}
    return _joined(shared, cases[0]), left


def _joined(parts: Sequence[str], case: str) -> str:
    return ("/" if "/" in case else ",").join(parts)


def device_labels(report: Report) -> list[str]:
    """Return each pool's label without its trademarks and code names, unless those tell it from another."""
    labels = report.labels()
    short = [_DECORATION.sub("", label) for label in labels]
    return [brief if short.count(brief) == 1 else label for brief, label in zip(short, labels, strict=True)]


def folded(name: str, width: int) -> list[str]:
    """Break a name between its parts into lines that fit. Only a part that is longer than a line is cut."""
    lines, width = [""], max(width, 1)
    parts = re.split(r"(?<=[/ ])|(?<=,)(?=\w+=)", name)
    for part in (whole[start : start + width] for whole in parts for start in range(0, len(whole), width)):
        if lines[-1] and len(lines[-1]) + len(part) > width:
            lines.append("")
        lines[-1] += part
    return lines
