"""These filters apply the globs of --only and of `watch`."""

import fnmatch
import re
from collections.abc import Callable, Iterable


def path_filter(globs: Iterable[str]) -> Callable[[str], bool]:
    return glob_filter(form for glob in globs for form in _path_forms(glob))


def glob_filter(globs: Iterable[str]) -> Callable[[str], bool]:
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda text: pattern.match(text) is not None


def _path_forms(glob: str) -> set[str]:
    """Return a glob's fnmatch patterns: `**/` may match no folder, and a folder matches all that it holds."""
    glob = glob.removeprefix("./").strip("/")
    if glob in ("", "."):
        return {"*"}
    return {form + tail for form in (glob, glob.replace("**/", "")) for tail in ("", "/*")}
