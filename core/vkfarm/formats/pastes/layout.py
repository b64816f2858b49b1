"""The headings, captions and crash messages that stand between the rows of a paste."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from vkfarm.formats.ggml import listed_device
from vkfarm.formats.model import Entry, Place, untimed
from vkfarm.formats.vendors import vendor
from vkfarm.formats.words import device_in, sides_in, without_side
from vkfarm.model.device import UNKNOWN

SIDE = "side"
"""This label is the last one above a row that mentions a side."""
CAPTION = "caption"
"""This label is the last one above a row that is not just a device's name."""
HEADING = "heading "
"""A label whose key starts so is the last heading of one style."""

_STYLES = {
    "summary": re.compile(r".*<summary>(.*?)(?:</summary>.*)?"),
    **{"#" * level: re.compile(rf"#{{{level}}} +(.*)") for level in range(1, 7)},
    "bold": re.compile(r"(?:\*\*|__|<b>)(.*)(?:\*\*|__|</b>):?"),
    "command": re.compile(r"(?:\S*\$ |(?=\./|[A-Z_]{4,}=))(.*)"),
    "colon": re.compile(r"([^|\"{}]*):"),
    "field": re.compile(r"((?i:before|after|master|pr|gpu|card): [^|=]*)"),
    "numbered": re.compile(r"\d{1,2}[.)] ([A-Za-z][\w #()-]{0,60})"),
    "bracketed": re.compile(r"[_(\[]([A-Za-z][\w #-]{0,40}?)[_)\]]"),
    "plain": re.compile(r"[-=*]* ?([A-Za-z](?:[^|\"{}:;\t ]| (?! ))*?) ?[-=*]*"),
}
_SECTIONS = ("summary", "bold", *("#" * level for level in range(1, 7)))
_TOOL_LINE = re.compile(
    r"ggml_|load_backend|Testing \d|Backend |OK$|FAIL$|Skipping|CPU Caches|Vulkan Timings|Total time|Found \d|Legend"
    r"|Run on \(|Running |Comparing |Benchmarking |Gnuplot |WARNING|MESA|\w+ = |\w+(?:,\w*){2}|.*\.{3}"
)
_DEVICE_LINE = re.compile(r"Device description:|\[\d+ [^\]]*\]\s+\S+=")
_ROW_LABEL = re.compile(r"\s*([\w #]{2,20}):\s")
_SLOT = re.compile(r"\[(\d+)\] +")
CRASH = re.compile(
    r"what\(\):|terminate called|DeviceLost|DEVICE_LOST|GGML_ASSERT|[Ss]egmentation fault|core dumped|^Aborted|^Killed"
    r"|panicked at|ErrorOutOf\w+Memory|error: failed to|[Bb]us error|[Ii]llegal (?:hardware )?instruction"
    r"|[Ff]loating point exception|context is lost|Abort trap|^zsh: (?:abort|killed|IOT)|(?:CUDA|ROCm) error"
)


@dataclass
class _Scope:
    """What the lines so far say of the rows that follow."""

    labels: dict[str, str] = field(default_factory=dict)
    device: Place | None = None
    device_style: str = ""

    def enter(self, style: str, label: str) -> None:
        if sides_in(label) and not (style == "command" and _is_just_a_side(self.labels.get(SIDE, ""))):
            self.labels[SIDE] = self.labels[CAPTION] = label
        if vendor(label) != UNKNOWN and style != "command":
            slot = _SLOT.match(label)
            name = device_in(label[slot.end() :] if slot else label)
            self.device = Place(name if vendor(name) != UNKNOWN else label, slot=f"device {slot[1]}" if slot else "")
            self.device_style = style
        elif rest := without_side(label):
            self.labels[CAPTION], self.labels[HEADING + style] = label, rest
            if style == self.device_style and style in _SECTIONS and not sides_in(label):
                self.device = None

    def place(self, stated: Place) -> Place:
        """Return a row's device. A heading outweighs the tool's own line only where that stands above the heading."""
        if not self.device or stated.slot == "CPU" or (stated.device and not stated.slot):
            return stated
        numbers = re.findall(r"\d{2,}", self.device.device)
        alike = vendor(stated.device) == vendor(self.device.device) and all(part in stated.device for part in numbers)
        return (
            stated if alike else self.device._replace(slot=self.device.slot or ("" if stated.device else stated.slot))
        )


def labelled(text: str, entries: Sequence[Entry], quoted: Container[int]) -> list[Entry]:
    """Return the entries in the text's order, each with the labels above it and any crash that follows it.

    A device that is named in a quotation with rows is somebody else's, and does not hold for the reply.
    """
    by_line: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_line[entry.line].append(entry)
    scope = _Scope()
    found: list[Entry] = []
    unquoted = scope.device
    is_empty = False  # A side or a device has been named, and has no rows yet.
    stopped: list[Entry] = []  # This stands for such a block if the program crashed before its first row.
    for number, line in enumerate(text.split("\n"), 1):
        if number not in quoted:
            if number - 1 in quoted and found and found[-1].line in quoted and not is_empty:
                scope.device = unquoted
        elif number - 1 not in quoted:
            unquoted = scope.device
        if number in by_line:
            if (own := _ROW_LABEL.match(line)) and _is_just_a_side(own[1]):
                scope.enter("field", own[1])
            is_empty, stopped = False, []
        for entry in by_line.get(number, ()):
            found.append(entry._replace(place=scope.place(entry.place), labels={**scope.labels, **entry.labels}))
        if CRASH.search(line):
            crash = " ".join(line.split())[:300]
            if is_empty and (not stopped or "what():" in line):
                place = scope.device or (found[-1] if found else entries[0]).place
                row = untimed(f"unnamed/line {number}", "failed", crash)
                stopped = [Entry(place, row, number, dict(scope.labels), crash)]
            elif not is_empty and found and (not found[-1].crash or "what():" in line):
                found[-1] = found[-1]._replace(crash=crash)
        elif listed_device(line) or _DEVICE_LINE.search(line):
            scope.device = None
        elif number not in by_line and (heading := _heading(line)):
            device = scope.device
            scope.enter(*heading)
            if _is_just_a_side(heading[1]) or scope.device not in (device, None):
                found += stopped
                is_empty, stopped = True, []
        if "</details>" in line and scope.device_style == "summary" and "<summary>" not in line:
            scope.device = None
    return found + stopped


def _is_just_a_side(label: str) -> bool:
    return len(sides_in(label)) == 1 and not without_side(label)


def _heading(line: str) -> tuple[str, str] | None:
    """Return the style and the words of a line that a person wrote, or None for anything else."""
    words = line.strip()
    if len(words) > 300 or _TOOL_LINE.match(words):
        return None
    for style, pattern in _STYLES.items():
        if (found := pattern.fullmatch(words)) and (style != "plain" or (len(words) <= 80 and line[0] != " ")):
            return style, " ".join(re.sub(r"</?\w+>|[*`]", "", found[1]).split()).rstrip(":")
    return None
