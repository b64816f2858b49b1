"""These filters apply the globs of --only and of `watch`."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterable
from itertools import accumulate, takewhile


def path_filter(globs: Iterable[str]) -> Callable[[str], bool]:
    return glob_filter(form for glob in globs for form in _path_forms(glob))


def glob_filter(globs: Iterable[str]) -> Callable[[str], bool]:
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda text: pattern.match(text) is not None


def _path_forms(glob: str) -> set[str]:
    """Return a glob's fnmatch patterns: `**/` may match no folder, and a folder matches all that it holds.

    git names a link or a submodule like a file, so the folders on the way to the glob match too.
    """
    glob = glob.removeprefix("./").strip("/")
    if glob in ("", "."):
        return {"*"}
    fixed = takewhile(lambda part: set("*?[").isdisjoint(part), glob.split("/")[:-1])
    folders = set(accumulate(fixed, posixpath.join))
    return folders | {form + tail for form in (glob, glob.replace("**/", "")) for tail in ("", "/*")}
