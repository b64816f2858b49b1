"""A harness's check is built from the commit that it checks, so the run names any of its files that changed."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from vkfarm.sources.harness.schema import Harness
from vkfarm.util.globs import path_filter

_WORD = re.compile(r"[\w./+-]+")
_NAMED_AS_TEST = re.compile(r"(?<![a-z])(?:unit|conf)?test|Test")


def of_check(harness: Harness, paths: Sequence[str]) -> list[str]:
    """Return the paths that belong to the check: those in `check_paths`, or else those that seem to."""
    if harness.check is None:
        return []
    if harness.check_paths:
        return list(filter(path_filter(harness.check_paths), paths))
    words = _WORD.findall(harness.check)
    named = {str(PurePosixPath(word)) for word in words}
    programs = {PurePosixPath(word).stem for word in words if "/" in word}
    return [
        path for path in paths if path in named or PurePosixPath(path).stem in programs or _NAMED_AS_TEST.search(path)
    ]
