"""glslc compiles GLSL and HLSL."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vkfarm.errors import BenchmarkError
from vkfarm.git.tree import Tree
from vkfarm.shaders.includes import Closure, ClosureBuilder, copy_name
from vkfarm.shaders.languages.base import BuildSettings, CompilerOutput, Language, kernel_function
from vkfarm.shaders.programs import BuildInterruptedError, CompilerProgram

_OPTIMISING = ("-O", "-Os")
_REGISTER = re.compile(r"\bregister\s*\(\s*([tubs])(\d+)\s*(?:,\s*space(\d+)\s*)?\)")
_REGISTER_BASES = (
    "-fhlsl-iomap",
    "-fuav-binding-base",
    "100",
    "-fcbuffer-binding-base",
    "200",
    "-fsampler-binding-base",
    "300",
)


class Glsl(Language):
    suffix = ".glsl"
    program = "glslc"
    version_option = "--version"

    def gather(self, tree: Tree, path: str, folders: Sequence[str]) -> Closure:
        return ClosureBuilder(tree, folders, self.suffix).gather(path)

    def options(self, closure: Closure, settings: BuildSettings) -> tuple[str, ...]:
        if settings.entry not in (None, "main"):
            raise BenchmarkError(f"{closure.copies[0].label}: the entry point of GLSL is always main")
        return _common_options(settings)

    def build(self, program: CompilerProgram, folder: Path, options: tuple[str, ...]) -> CompilerOutput:
        plain = tuple(option for option in options if option not in _OPTIMISING)
        with ThreadPoolExecutor(1) as executor:
            other = executor.submit(self._run, program, folder, "final", options) if plain != options else None
            named = self._run(program, folder, "named", plain)
            final = other.result() if other and named.code else named
        return final.model_copy(update={"named": named.code})

    def _run(self, program: CompilerProgram, folder: Path, stem: str, options: tuple[str, ...]) -> CompilerOutput:
        code, read = f"{stem}.spv", f"{stem}.d"
        arguments = ["-fshader-stage=compute", *options, "-MD", "-MF", read, "-o", code, copy_name(0, self.suffix)]
        status, log = program.run(arguments, folder / f"{stem}.log")
        if status == 0:
            return CompilerOutput(code=(folder / code).read_bytes(), dependencies=(folder / read).read_text())
        if status != 1 or not re.search(r"\d+ errors? generated|: error: ", log):
            raise BuildInterruptedError(f"glslc ended with status {status}\n{log}")
        return CompilerOutput(log=log)


class Hlsl(Glsl):
    suffix = ".hlsl"

    def options(self, closure: Closure, settings: BuildSettings) -> tuple[str, ...]:
        entry = f"-fentry-point={kernel_function(closure, settings.entry)}"
        bases = _REGISTER_BASES if _registers_collide(closure) else ()
        return ("-x", "hlsl", entry, "-fauto-bind-uniforms", *bases, *_common_options(settings))


def _common_options(settings: BuildSettings) -> tuple[str, ...]:
    return (f"--target-env={settings.target}", *settings.flags, *(f"-D{define}" for define in settings.defines))


def _registers_collide(closure: Closure) -> bool:
    """Return whether two registers, such as t0 and u0, would share a binding. Direct3D numbers each kind apart."""
    text = "\n".join(copy.text or "" for copy in closure.copies)
    registers = {(kind, int(number), int(space or 0)) for kind, number, space in _REGISTER.findall(text)}
    return "vk::binding" not in text and len({register[1:] for register in registers}) < len(registers)
