"""The headings, captions and crash messages that stand between the rows of a paste."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from vkfarm.formats.ggml import listed_device
from vkfarm.formats.model import Entry, Place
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
    "plain": re.compile(r"[-=*]* ?([A-Za-z](?:[^|\"{}:;\t ]| (?! ))*?) ?[-=*]*"),
}
_SECTIONS = ("summary", "bold", *("#" * level for level in range(1, 7)))
_TOOL_LINE = re.compile(
    r"ggml_|load_backend|Testing \d|Backend |OK$|FAIL$|Skipping|CPU Caches|Vulkan Timings|Total time|Found \d|Legend"
    r"|Run on \(|Running |Comparing |Benchmarking |Gnuplot |WARNING|MESA|\w+ = |\w+(?:,\w*){2}|.*\.{3}"
)
_DEVICE_LINE = re.compile(r"Device description:|\[\d+ [^\]]*\]\s+\S+=")
_SLOT = re.compile(r"\[(\d+)\] +")
CRASH = re.compile(
    r"what\(\):|terminate called|DeviceLost|DEVICE_LOST|GGML_ASSERT|Segmentation fault|core dumped|^Aborted|^Killed"
    r"|panicked at|ErrorOutOf\w+Memory|error: failed to"
)


@dataclass
class _Scope:
    """What the lines so far say of the rows that follow."""

    labels: dict[str, str] = field(default_factory=dict)
    device: Place | None = None
    device_style: str = ""

    def enter(self, style: str, label: str) -> None:
        if sides_in(label):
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


def labelled(text: str, entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries in the text's order, each with the labels above it and any crash that follows it."""
    by_line: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_line[entry.line].append(entry)
    scope = _Scope()
    found: list[Entry] = []
    for number, line in enumerate(text.split("\n"), 1):
        for entry in by_line.get(number, ()):
            found.append(entry._replace(place=scope.place(entry.place), labels={**scope.labels, **entry.labels}))
        if CRASH.search(line):
            if found and (not found[-1].crash or "what():" in line):
                found[-1] = found[-1]._replace(crash=" ".join(line.split())[:300])
        elif listed_device(line) or _DEVICE_LINE.search(line):
            scope.device = None
        elif number not in by_line and (heading := _heading(line)):
            scope.enter(*heading)
        if "</details>" in line and scope.device_style == "summary" and "<summary>" not in line:
            scope.device = None
    return found


def _heading(line: str) -> tuple[str, str] | None:
    """Return the style and the words of a line that a person wrote, or None for anything else."""
    words = line.strip()
    if len(words) > 300 or _TOOL_LINE.match(words):
        return None
    for style, pattern in _STYLES.items():
        if (found := pattern.fullmatch(words)) and (style != "plain" or (len(words) <= 80 and line[0] != " ")):
            return style, " ".join(re.sub(r"</?\w+>|[*`]", "", found[1]).split()).rstrip(":")
    return None
