"""What the globs of --only and of `watch` match."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence


def path_filter(globs: Iterable[str]) -> Callable[[str], bool]:
    return _matcher(form for glob in globs for form in _path_forms(glob))


def benchmark_filter(globs: Sequence[str]) -> Callable[[str], bool]:
    """No globs match everything."""
    matches = _matcher(globs)
    return lambda benchmark: not globs or benchmark in globs or any(map(matches, spellings(benchmark)))


def spellings(benchmark: str) -> tuple[str, str, str]:
    """What a glob may match: the whole name, kernel/variant, and the kernel."""
    return benchmark, "/".join(benchmark.split("/")[:2]), benchmark.partition("/")[0]


def _matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda text: pattern.match(text) is not None


def _path_forms(glob: str) -> set[str]:
    """`**/` may stand for no folder at all, and a folder stands for all that it holds."""
    glob = glob.removeprefix("./").strip("/")
    if glob in ("", "."):
        return {"*"}
    return {form + tail for form in (glob, glob.replace("**/", "")) for tail in ("", "/*")}
