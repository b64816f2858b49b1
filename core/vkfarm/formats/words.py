"""The words with which people name a side or a device."""

import re
from typing import Literal

from vkfarm.formats.vendors import vendor
from vkfarm.model.device import UNKNOWN

Side = Literal["before", "after"]


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


_CHANGE = r"pr(?: ?#?\d+)?|pull request|patch(?:ed)?|change|fix"
_PLAIN: dict[Side, re.Pattern[str]] = {
    "before": _words(rf"before|(?:without|w/o|no|pre)[ -](?:the |this |my )?(?:{_CHANGE}|new)"),
    "after": _words("after"),
}
_HINTED: dict[Side, re.Pattern[str]] = {
    "before": _words("master|main|mainline|trunk|upstream|baseline|base|old|original|unpatched|ref"),
    "after": _words(r"pr(?: ?#?\d+)?|pull request|patch(?:ed)?|new|cmp|contender|(?:this|my) (?:branch|change|fix)"),
}
_FILLERS = _words("with|the|this|my|on|branch|results?|for")
_ASIDE = _words(
    r"(?:as|than|like|from) before|after (?:an?|re(?:boot|build|start)\w*|warm\w*)"
    r"|(?:(?:re)?based on(?:to)?|on top of|merged with) (?:\w+ )?(?:master|main|upstream)"
)
"""These have a side's word, but do not say that the rows are of that side."""
_ELSEWHERE = _words(r"vs|versus|against|than|(?:compared|relative) (?:to|with)|that was|above")
"""With these, the side that a label mentions may be that of other rows."""
_MODEL = re.compile(
    r"\d{4} ?(?:XTX?|GRE|Ti|Super)|[1-5]0[5-9]0|[ABHPV]\d{3}|MI\d{2,3}X?|M\d (?:Pro|Max|Ultra)|[6-8]\d0M|Steam Deck",
    re.IGNORECASE,
)
"""People name these devices without their vendors."""
_PROCESSOR = _words("ryzen|epyc|threadripper|xeon|core (?:i[3579]|ultra)|i[3579]-[0-9]+[a-z]*")
_GRAPHICS = re.compile(r"(?i)radeon|radv|graphics|gpu|nvidia|geforce|iris|\b(?:[gr]tx|rx|arc|vega)|\d0[ms]\b")
_LEADING = re.compile(r"\W*(?:before|after)\b", re.IGNORECASE)


def sides_in(label: str) -> list[Side]:
    """Return the sides that a label mentions. In "before the patch", the plainer word decides.

    A label that only refers to a side, such as "rebased on master", could be of either, and so has both.
    """
    own = _ASIDE.sub(" ", label)
    plain, hinted = ([side for side, words in kind.items() if words.search(own)] for kind in (_PLAIN, _HINTED))
    sides = plain or hinted
    refers = _ELSEWHERE.search(own) and not _LEADING.match(own) if sides else own != label
    return ["before", "after"] if refers else sides


def is_plain(label: str) -> bool:
    """Return whether a label says before or after, and does not just name a branch."""
    return any(words.search(_ASIDE.sub(" ", label)) for words in _PLAIN.values())


def side_of(label: str) -> Side | None:
    sides = sides_in(label)
    return sides[0] if len(sides) == 1 else None


def without_side(label: str) -> str:
    """Return what a label says besides its side."""
    if not sides_in(label):
        return label
    for words in (_ASIDE, *_PLAIN.values(), *_HINTED.values(), _FILLERS):
        label = words.sub(" ", label)
    return " ".join(re.sub(r"\(\s*\)|\[\s*\]", "", label).split()).strip(" ,:-/")


def names_a_device(label: str, is_remark: bool) -> bool:
    """Return whether a label names a GPU, and not the host's processor, or a vendor in passing."""
    name = device_in(label)
    if vendor(label) == UNKNOWN:
        return bool(_MODEL.fullmatch(name))
    if _PROCESSOR.search(label) and not _GRAPHICS.search(label):
        return False
    return not is_remark or bool(re.search(r"\d", name)) or len(re.findall(r"\b[a-z]+\b", name)) < 3


def device_in(label: str) -> str:
    """Return the device's name in a label such as "Results on my RX 470, before"."""
    name = re.sub(r"(?i)^.*\b(?:on|for|with|using|gpu:|device:) (?:(?:my|an?|the) )?(?=\S)", "", without_side(label))
    return name.strip(" .,:()") if name.count("(") != name.count(")") or name.startswith("(") else name.strip(" .,:")
