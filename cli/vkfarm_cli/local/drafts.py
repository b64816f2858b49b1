"""This module compiles the shaders that `vkfarm init` is given, and drafts a kernel for each."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vkfarm.errors import BenchmarkError, InputError
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.schema import DEFINE_RULE, DEFINE_TEXT
from vkfarm.shaders.compiler import Compiler
from vkfarm.shaders.languages.base import BuildSettings
from vkfarm.shaders.modules import Build, Modules
from vkfarm.sources.suite.interface.draft import draft
from vkfarm_cli.toolchain.provision import provide

_TARGETS = ("vulkan1.1", "vulkan1.2", "vulkan1.3")


def drafts(
    shaders: Sequence[Path], defines: Sequence[str], folders: Sequence[Path], entry: str | None
) -> dict[str, str]:
    """Return a table for each shader, by the kernel's name, for a manifest in the current folder."""
    texts = tuple(define if "=" in define else f"{define}=1" for define in defines)
    if not all(map(DEFINE_TEXT.fullmatch, texts)) or (entry and not entry.isidentifier()):
        raise InputError(f"--entry takes a function's name, and {DEFINE_RULE}")
    provide("glslc")
    root = next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / ".git").exists()), Path.cwd())
    tables: dict[str, str] = {}
    with Compiler() as compiler:
        modules = Modules(FolderTree(root), compiler)
        for shader in shaders:
            name = re.sub(r"[^\w+-]", "_", shader.name.lstrip(".").partition(".")[0])
            name += f"_{len(tables) + 1}" * (name in tables)
            paths = [_relative(path, root) for path in (shader, *folders)]
            build = Build(
                paths[0], shader.suffix == ".spv", tuple(paths[1:]), BuildSettings(defines=texts, entry=entry)
            )
            build = _that_compiles(build, modules)
            written = [Path(os.path.relpath(path)).as_posix() for path in (shader, *folders)]
            tables[name] = draft(name, replace(build, path=written[0], folders=tuple(written[1:])), modules.get(build))
    return tables


def _relative(path: Path, root: Path) -> str:
    relative = Path(os.path.relpath(path, root))
    if relative.parts[:1] == ("..",):
        raise InputError(f"{path} is outside {root}; run `vkfarm init` in the project that holds it")
    return relative.as_posix()


def _that_compiles(build: Build, modules: Modules) -> Build:
    """Return the build for the oldest version of Vulkan that takes the shader."""
    faults = []
    for target in _TARGETS:
        candidate = replace(build, settings=replace(build.settings, target=target))
        try:
            modules.get(candidate)
        except BenchmarkError as fault:
            faults.append(str(fault))
        else:
            return candidate
    lines = faults[-1].splitlines()
    advice = ["If your build passes defines or include folders, give them with -D and -I."] * (len(lines) > 1)
    raise InputError("\n".join([*lines[:10], *advice]))
