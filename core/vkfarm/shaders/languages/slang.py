"""slangc compiles Slang.

Besides `#include`, Slang reads files through statements such as `import`. They are rewritten as includes are. A macro
could still paste such a word together, so sources that paste are preprocessed and inspected before they are compiled.
"""

import posixpath
import re
from collections.abc import Hashable, Sequence
from pathlib import Path

from vkfarm.git.tree import File, Tree
from vkfarm.model import limits
from vkfarm.shaders.includes import RESPELT, SPLICES, Closure, ClosureBuilder, copy_name
from vkfarm.shaders.languages.base import BuildSettings, CompilerOutput, Language, kernel_function
from vkfarm.shaders.programs import BuildInterruptedError, CompilerProgram

_SUFFIX = ".slang"
_WORDS = "|".join(SPLICES.join(word) for word in ("import", "__import", "__include", "implementing"))
_STATEMENT = re.compile(
    rf"(?<![A-Za-z0-9_])(?P<word>{_WORDS})(?![A-Za-z0-9_])"
    r'(?:[ \t]{0,200}(?:"(?P<quoted>[^"\n]{1,1000})"|(?P<dotted>[\w.]{1,1000}))[ \t]{0,200};)?'
)
_DECLARATION = re.compile(
    r'^([ \t]{0,200}(module|implementing))[ \t]{1,200}(?:"[^"\n]{1,1000}"|[\w.]{1,1000}) ?;', re.M
)
_BUILT_IN_MODULE = "glsl"
_SPIRV = {"vulkan1.0": "1_3", "vulkan1.1": "1_3", "vulkan1.2": "1_5", "vulkan1.3": "1_6", "vulkan1.4": "1_6"}
_DIAGNOSTIC = re.compile(r"^E\d+\t([\w ]+)\t([^\t]*)\t(\d+)(?:\t\d+){3}\t(.*)$", re.MULTILINE)


class _ModuleClosureBuilder(ClosureBuilder):
    _module = ""
    """This is the copy that declares the module whose files are being read."""

    def identity(self, file: File, depth: int) -> Hashable:
        """Give a file one copy, since a module that is imported under two names declares everything twice."""
        return file.path

    def rewritten(self, text: str, folder: str, depth: int) -> str:
        """Name a module after its copy, since slangc holds the name in `implementing` against both."""
        outer = self._module
        if any(match[2] == "module" for match in _DECLARATION.finditer(text)) or not outer:
            self._module = copy_name(len(self.copies) - 1, _SUFFIX)
        text = _DECLARATION.sub(rf'\1 "{self._module}";', super().rewritten(text, folder, depth))
        text = _STATEMENT.sub(lambda match: self._statement(match, folder, depth), text)
        self._module = outer
        return text

    def _statement(self, match: re.Match[str], folder: str, depth: int) -> str:
        splices = "\\\n" * match[0].count("\n")
        if match["dotted"] == _BUILT_IN_MODULE or match[0] == f'implementing "{self._module}";':
            return match[0]
        if not (name := match["quoted"] or (match["dotted"] or "").replace(".", "/")):
            return RESPELT + splices
        stem = name.removesuffix(_SUFFIX)
        folders = [folder, *self.folders, posixpath.dirname(self.copies[0].label)]
        number = self.number([stem + _SUFFIX, stem.replace("_", "-") + _SUFFIX], folders, depth)
        return f'{match["word"]} "{copy_name(number, _SUFFIX)}";'


class Slang(Language):
    suffix = _SUFFIX
    program = "slangc"
    version_option = "-v"

    def gather(self, tree: Tree, path: str, folders: Sequence[str]) -> Closure:
        return _ModuleClosureBuilder(tree, folders, self.suffix).gather(path)

    def options(self, closure: Closure, settings: BuildSettings) -> tuple[str, ...]:
        entry, profile = kernel_function(closure, settings.entry), f"spirv_{_SPIRV[settings.target]}"
        return ("-entry", entry, "-stage", "compute", "-profile", profile, *(f"-D{text}" for text in settings.defines))

    def build(self, program: CompilerProgram, folder: Path, options: tuple[str, ...]) -> CompilerOutput:
        defines = [option for option in options if option.startswith("-D")]
        _prepend_defines(folder, [define.removeprefix("-D") for define in defines])
        if refusal := _pasted_statement(program, folder):
            return CompilerOutput(log=refusal)
        arguments = [copy_name(0, _SUFFIX), *(option for option in options if option not in defines)]
        arguments += ["-target", "spirv", "-O0", "-preserve-params", "-o", "final.spv", "-depfile", "final.d"]
        status, log = program.run([*arguments, "-enable-machine-readable-diagnostics"], folder / "final.log")
        if status:
            return CompilerOutput(log=_errors(status, log))
        code = (folder / "final.spv").read_bytes()
        return CompilerOutput(code=code, named=code, dependencies=(folder / "final.d").read_text())


def _prepend_defines(folder: Path, defines: list[str]) -> None:
    """Write the defines into the copies, since slangc's `-D` takes no parameters. Each module starts without any."""
    lines = [_STATEMENT.sub(RESPELT, "#define " + define.replace("=", " ", 1)) for define in defines]
    preamble = "\n".join(["#ifndef VKFARM_DEFINES", "#define VKFARM_DEFINES", *lines, "#endif", "#line 1", ""])
    for copy in folder.glob(f"*{_SUFFIX}") if defines else ():
        copy.write_bytes(preamble.encode() + copy.read_bytes())


def _pasted_statement(program: CompilerProgram, folder: Path) -> str:
    """Return an error if, once macros are expanded, any module names a file other than a copy."""
    copies = {copy.name: copy.read_bytes() for copy in folder.glob(f"*{_SUFFIX}")}
    pasting = any(b"##" in content.replace(b"\\\n", b"") for content in copies.values())
    modules = [copy_name(0, _SUFFIX)] if pasting else []
    for module in modules:
        arguments = [module, "-E", "-enable-machine-readable-diagnostics"]
        status, text = program.run(arguments, folder / "expanded.log", 4 * limits.SOURCE_BYTES)
        if status:
            return _errors(status, text)
        for match in _STATEMENT.finditer(text):
            name = match["quoted"] or ""
            if match["dotted"] != _BUILT_IN_MODULE and not re.fullmatch(rf"vkfarm-\d+\{_SUFFIX}", name):
                return f"{module}: error: a macro makes `{match['word']}`; write the statement out"
            if name in copies and name not in modules:
                modules.append(name)
    return ""


def _errors(status: int, log: str) -> str:
    """Return slangc's errors as glslc writes them. An error's first span, where it has one, is the more exact text."""
    errors: list[str] = []
    previous = ""
    for kind, file, line, text in _DIAGNOSTIC.findall(log):
        message = f"{posixpath.basename(file) or copy_name(0, _SUFFIX)}:{line}: error: {text}"
        if kind.endswith("error"):
            errors.append(message)
        elif kind == "span" and previous.endswith("error") and text:
            errors[-1] = message
        previous = kind
    if not errors:
        raise BuildInterruptedError(f"slangc ended with status {status}\n{log[: limits.LOG_CHARACTERS]}")
    return "\n".join(errors)
