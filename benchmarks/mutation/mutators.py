"""A mutator makes one small mistake in a shader's text.

None changes a loop's step or subtracts from its bound, since an endless loop would hold a GPU.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

RACES = ("barrier", "atomic")
_NAME = r"[A-Za-z_][\w.]*"
_OPERAND = r"[\w.]+(?:e-\d+)?(?:\[[^\[\]]*\])?(?![\w.(\[])"
_DECLARATION = re.compile(r"\s*(#|//|layout|shared|struct|\}? ?while)|const |\s*\w+ \w+(\[[^=]*\])+;|.*\\$")


class Mutator(NamedTuple):
    kind: str
    pattern: str
    replacement: str
    place: str = "statement"
    """A mutator applies to a `loop`'s header, to any other `statement`, or to `arithmetic` on values."""


MUTATORS = (
    Mutator("bound", r" < ", " <= ", "loop"),
    Mutator("bound", r" < ", " + 1 < ", "loop"),
    Mutator("bound", r" < (\w+);", r" < \1 / 16 * 16;", "loop"),
    Mutator("bound", r" = 0;", " = 1;", "loop"),
    Mutator("bound", r" > 0;", " > 1;", "loop"),
    Mutator("bound", r" < ", " <= "),
    Mutator("bound", r" < ", " + 1 < "),
    Mutator("bound", r" >= ", " > "),
    Mutator("bound", r" > ", " >= "),
    Mutator("index", r"(?<=\w)\[([^\[\]]+)\]", r"[\1 + 1]"),
    Mutator("index", r"(?<=\w)\[([^\[\]]+)\]", r"[(\1) ^ 1]"),
    Mutator("index", r"(?<=\w)\[[^\[\]()]+ \+ (\w+)\]", r"[\1]"),
    Mutator("index", r"gl_WorkGroupID\.x", "gl_WorkGroupID.y"),
    Mutator("sign", r" \+ ", " - ", "arithmetic"),
    Mutator("sign", r" - ", " + ", "arithmetic"),
    Mutator("sign", r" \+= ", " -= ", "arithmetic"),
    Mutator("sign", r"\bfma\(", "fma(-", "arithmetic"),
    Mutator("sign", r"\bmax\(", "min(", "arithmetic"),
    Mutator("sign", r"\babs\(", "(", "arithmetic"),
    Mutator("term", r" \+= ", " = ", "arithmetic"),
    Mutator("term", rf" [-+*/] {_OPERAND}", "", "arithmetic"),
    Mutator("term", r"-1e30", "0.0"),
    Mutator("guard", r"\bif \(.*\) (return|break|continue)\b[^;]*;", ""),
    Mutator("guard", r"\bif \((?:[^()]|\([^()]*\))*\) (?!return|break|continue)", "if (true) "),
    Mutator("guard", rf" && {_NAME}(?:\([^()]*\)| \S+ {_NAME})", ""),
    Mutator("guard", r"\b(?:min|max)\((\w+), [^(),]+\)", r"\1"),
    Mutator("barrier", r"\bbarrier\(\);", ""),
    Mutator("barrier", r"\bbarrier\(\);", "memoryBarrierShared();"),
    Mutator("atomic", r"atomicAdd\(([^,]+), (.*)\);", r"\1 += \2;"),
    Mutator("atomic", r"atomicMax\(([^,]+), (.*)\);", r"\1 = max(\1, \2);"),
    Mutator("atomic", r"atomic(?:Add|Max)\(", "atomicExchange("),
    Mutator("atomic", r"(\w+) = atomicCompSwap\(([^,]+), (\w+), (.*)\);", r"\1 = \2; if (\1 == \3) \2 = \4;"),
    Mutator("precision", r"(float \w+ =|\w+ \+=) (?!-?[\d.e]+;)(.*);", r"\1 unpackHalf2x16(packHalf2x16(vec2(\2))).x;"),
    Mutator("precision", r"(float \w+ =) (?!-?[\d.e]+;)(.*);", r"\1 uintBitsToFloat(floatBitsToUint(\2) >> 16 << 16);"),
    Mutator("precision", r"0xF", "0x7"),
    Mutator("precision", r"(const u?int \w+ = \w+\[.*\]);", r"\1 << 16 >> 16;"),
    Mutator("precision", r"\bfloor\(", "trunc("),
)


class Mutation(NamedTuple):
    kind: str
    line: int
    """Lines count from 1."""
    changed: str
    """This is the line as the mutation leaves it."""
    text: str


def mutations(text: str) -> Iterator[Mutation]:
    """Yield every mutation of a shader's text."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if _DECLARATION.match(line):
            continue
        code = line.partition("//")[0]
        for mutator in MUTATORS:
            for match in re.finditer(mutator.pattern, code):
                if mutator.place in _places(code, match.start()):
                    changed = code[: match.start()] + match.expand(mutator.replacement) + code[match.end() :]
                    whole = "\n".join([*lines[:number], changed, *lines[number + 1 :]])
                    yield Mutation(mutator.kind, number + 1, changed.strip() or f"without {code.strip()}", whole)
    yield from _stray_writes(text)


def _places(code: str, column: int) -> tuple[str, ...]:
    if "for (" in code:
        return ("loop",)
    in_brackets = code.count("[", 0, column) > code.count("]", 0, column)
    return ("statement",) if in_brackets or re.search(r"\buint\b", code) else ("statement", "arithmetic")


def _stray_writes(text: str) -> Iterator[Mutation]:
    """Yield a mutant that, once its work is done, overwrites the first element of its first input with the second."""
    found = re.search(r"readonly (buffer \w+ \{ \w+ (\w+)\[\])", text)
    if found and "void main" in text and text.endswith("\n}\n"):
        write = f"if (gl_GlobalInvocationID == uvec3(0)) {found[2]}[0] = {found[2]}[1];"
        changed = text.replace(found[0], found[1], 1).removesuffix("}\n") + f"    {write}\n}}\n"
        yield Mutation("stray", text.count("\n"), write, changed)
