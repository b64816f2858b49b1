"""The headings, captions and crash messages that stand between the rows of a paste."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from vkfarm.formats.ggml import listed_device
from vkfarm.formats.model import Entry, Place, untimed
from vkfarm.formats.vendors import vendor
from vkfarm.formats.words import device_in, is_plain, names_a_device, sides_in, without_side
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
_AGE = re.compile(r"(?i)\bmy (?:old|new|main) ")
_DENIAL = re.compile(r"(?i)\b(?:no|not|without|fix(?:e[sd])?)\b")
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
    side_has_rows: bool = False

    def enter(self, style: str, label: str) -> None:
        is_device = style != "command" and names_a_device(label, is_remark=style == "plain")
        if is_device:
            label = _AGE.sub("", label)
        is_outweighed = self._keeps_side(style, label)
        if sides_in(label) and not is_outweighed:
            self.labels[SIDE] = self.labels[CAPTION] = label
            self.side_has_rows = False
        if is_device:
            slot = _SLOT.match(label)
            name = device_in(label[slot.end() :] if slot else label)
            self.device = Place(
                name if vendor(name) == vendor(label) else label, slot=f"device {slot[1]}" if slot else ""
            )
            self.device_style = style
        elif rest := label if is_outweighed and style in _SECTIONS else without_side(label):
            self.labels[CAPTION], self.labels[HEADING + style] = label, rest
            if style == self.device_style and style in _SECTIONS and not sides_in(label):
                self.device = None

    def _keeps_side(self, style: str, label: str) -> bool:
        """Return whether the side that was stated outweighs a word in a command or in a remark below it."""
        stated = self.labels.get(SIDE, "")
        if not _is_just_a_side(stated) or (_is_just_a_side(label) and (is_plain(label) or not is_plain(stated))):
            return False
        is_weaker = (is_plain(stated) and not is_plain(label)) or (style == "plain" and len(label.split()) > 3)
        return style == "command" or (is_weaker and not self.side_has_rows)

    def place(self, stated: Place) -> Place:
        """Return a row's device. A heading outweighs the tool's own line only where that stands above the heading."""
        if not self.device or stated.slot == "CPU" or (stated.device and not stated.slot):
            return stated
        numbers = re.findall(r"\d{2,}", self.device.device)
        maker = vendor(self.device.device)
        same_maker = bool(numbers) if maker == UNKNOWN else maker == vendor(stated.device)
        alike = same_maker and all(part in stated.device for part in numbers)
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
    listing_is_quoted, quotes_rows = False, any(line in quoted for line in by_line)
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
            is_empty, stopped, scope.side_has_rows = False, [], True
        for entry in by_line.get(number, ()):
            is_borrowed = listing_is_quoted and number not in quoted and quotes_rows
            place = scope.place(Place() if is_borrowed and entry.place.slot else entry.place)
            found.append(entry._replace(place=place, labels={**scope.labels, **entry.labels}))
        if crashed := CRASH.search(line):
            crash = " ".join(line.split())[:300]
            if is_empty and not _DENIAL.search(line, 0, crashed.start()) and (not stopped or "what():" in line):
                place = scope.device or (found[-1] if found else entries[0]).place
                row = untimed(f"unnamed/line {number}", "failed", crash)
                stopped = [Entry(place, row, number, dict(scope.labels), crash)]
            elif not is_empty and found and (not found[-1].crash or "what():" in line):
                found[-1] = found[-1]._replace(crash=crash)
        elif listed_device(line) or _DEVICE_LINE.search(line):
            scope.device, listing_is_quoted = None, number in quoted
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
