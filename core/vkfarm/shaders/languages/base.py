"""This module defines what a shader language must provide."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict

from vkfarm.errors import BenchmarkError
from vkfarm.git.tree import Tree
from vkfarm.model.record import Record
from vkfarm.shaders.includes import Closure
from vkfarm.shaders.programs import CompilerProgram
from vkfarm.util.text import listed, suggestion

_COMMENT = re.compile(r"//[^\n]*+|/\*(?:[^*]|\*(?!/))*+(?:\*/)?")
_KERNEL = re.compile(r"(?i:numthreads)\s{0,200}\([^;{}]{0,1000}?\bvoid\s{1,200}(\w{1,100})\s{0,200}[(<]")


class CompilerOutput(Record):
    """This is what a compiler made of an include closure. Its texts name the closure's numbered copies."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    code: bytes = b""
    """The code is empty if the build failed."""
    named: bytes = b""
    """This is the build without optimisation, which keeps names and unused declarations."""
    dependencies: str = ""
    log: str = ""


@dataclass(frozen=True)
class BuildSettings:
    """These are the manifest's keys that decide a build, whatever the language."""

    target: str = "vulkan1.1"
    flags: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    """Each is `NAME=TEXT` or `NAME(PARAMETERS)=TEXT`."""
    entry: str | None = None


class Language(ABC):
    suffix: str
    """Its files, and the copies that its compiler sees, have this extension."""
    program: str
    version_option: str

    @abstractmethod
    def gather(self, tree: Tree, path: str, folders: Sequence[str]) -> Closure:
        """Return the shader with all that it may read, rewritten so that the compiler can reach nothing else."""

    @abstractmethod
    def options(self, closure: Closure, settings: BuildSettings) -> tuple[str, ...]:
        """Return the compiler's options, which with the closure decide the output."""

    @abstractmethod
    def build(self, program: CompilerProgram, folder: Path, options: tuple[str, ...]) -> CompilerOutput:
        """Compile the closure whose copies are in the folder. The module has one entry point."""


def kernel_function(closure: Closure, entry: str | None) -> str:
    """Return the entry point of a shader whose kernels are marked `numthreads`: as given, `main`, or the only one."""
    label, text = closure.copies[0].label, "\n".join(_COMMENT.sub(" ", copy.text or "") for copy in closure.copies)
    kernels = list(dict.fromkeys(_KERNEL.findall(text)))
    if entry is None and len(kernels) > 1 and "main" not in kernels:
        raise BenchmarkError(f"{label}: it has the entry points {listed(kernels)}; name one in `entry`")
    chosen = entry or (kernels[0] if len(kernels) == 1 else "main")
    if not re.search(rf"\b{chosen}\b", text):
        raise BenchmarkError(f"{label}: it has no entry point called {chosen}{suggestion(chosen, kernels)}")
    return chosen
