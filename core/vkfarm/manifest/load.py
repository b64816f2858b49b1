"""A manifest's bytes become validated tables here, or one message that names the file, the key and the cause."""

import posixpath
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from vkfarm.errors import ErrorCode, InputError, NotFoundError
from vkfarm.git.tree import TooLargeError, Tree
from vkfarm.manifest.schema import Manifest, Table
from vkfarm.manifest.validate import validate
from vkfarm.model import limits
from vkfarm.util.text import shortened, suggestion

_Root = TypeVar("_Root", bound=Table)

# tomllib takes quadratic time over the parts of a dotted key.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{limits.KEY_PARTS}}}""")
_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}


@dataclass(frozen=True)
class ExternalFile:
    """This manifest or file of harnesses is kept outside the repository, and so serves every revision."""

    name: str
    """Messages call the file by this name."""
    content: bytes

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        """Read the file; of one that is too large, just enough for `read_tables` to refuse it."""
        try:
            with path.open("rb") as file:
                return cls(str(path), file.read(limits.MANIFEST_BYTES + 1))
        except OSError as error:
            raise NotFoundError(f"{path}: cannot read {what}: {error.strerror}") from None


@dataclass(frozen=True)
class Suite:
    """A suite is a manifest with the tree that holds its shaders."""

    manifest: Manifest
    tree: Tree
    name: str
    """Messages call the manifest's file by this name."""
    content: bytes
    """This is the manifest as it was written."""
    folder: str = ""
    """The manifest's paths start at this folder of the tree."""
    is_external: bool = False
    """Whether the manifest is kept outside the repository, and so spans changes of the shaders' interfaces."""

    @property
    def text(self) -> str:
        return self.content.decode("utf-8-sig")

    def path(self, written: str) -> str:
        return posixpath.join(self.folder, written)


def read_suite(
    tree: Tree, path: str = "vkfarm.toml", external: ExternalFile | None = None, like: Suite | None = None
) -> Suite:
    """Return the suite at `path`, or that of an external manifest. A manifest equal to `like`'s is not parsed again."""
    if external:
        return Suite(
            read_manifest(external.content, external.name), tree, external.name, external.content, is_external=True
        )
    path = posixpath.normpath(path.replace("\\", "/"))
    file = tree.read(path, limits.MANIFEST_BYTES)
    if file is None:
        message = f"{path}: no such manifest in this revision; `vkfarm init` writes one, --suite names one"
        raise NotFoundError(message, error_code=ErrorCode.NO_MANIFEST)
    tables = like.manifest if like and like.content == file.content else read_manifest(file.content, path)
    return Suite(tables, tree, path, file.content, posixpath.dirname(path))


def read_manifest(content: bytes, name: str = "vkfarm.toml") -> Manifest:
    return read_tables(Manifest, content, name, validate)


def read_tables(root: type[_Root], content: bytes, name: str, check: Callable[[_Root], None] | None = None) -> _Root:
    if len(content) > limits.MANIFEST_BYTES:
        raise TooLargeError(name, limits.MANIFEST_BYTES)
    try:
        tables = _tables(root, _toml(content))
        if check:
            check(tables)
    except InputError as error:
        message = "".join(char if char.isprintable() else repr(char)[1:-1] for char in shortened(str(error), 1000))
        raise InputError(f"{name}: {message}") from None
    return tables


def _toml(content: bytes) -> dict[str, Any]:
    try:
        text = content.decode("utf-8-sig")
        if _LONG_KEY.search(text):
            raise InputError(f"a key has more than the limit of {limits.KEY_PARTS} parts")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        hint = "; write a path with / or in single quotes" if "'\\'" in str(error) else ""
        raise InputError(f"not valid TOML: {shortened(str(error), 300)}{_quoted_line(text, error)}{hint}") from None
    except RecursionError:
        raise InputError("not valid TOML: lists or tables are nested too deeply") from None


def _quoted_line(text: str, error: ValueError) -> str:
    """Quote the faulty line, to show what an editor hides, such as a no-break space in pasted text."""
    place = re.search(r"at line (\d+), column (\d+)\)$", str(error))
    if not place:
        return ""
    start = max(int(place[2]) - 40, 0)
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")
    return f" in `{line[start : start + 80]}`"


def _tables(root: type[_Root], data: dict[str, Any]) -> _Root:
    try:
        return root.model_validate(data)
    except ValidationError as error:
        raise InputError(_message(error.errors(include_url=False)[:200], data, root)) from None


def _message(errors: list[ErrorDetails], data: dict[str, Any], root: type[Table]) -> str:
    """Describe one error. A value that fits no form of a union has an error for each, and the deepest is chosen."""
    placed = [(_place(error, data), error) for error in errors]
    misspelt = [(path, error) for path, error in placed if error["type"] == "extra_forbidden"]
    first = (misspelt or placed)[0][0]
    related = [(path, error) for path, error in placed if path[: len(first)] == first]
    place, error = max(related, key=lambda pair: (len(pair[0]), pair[1]["type"] not in _EXPECTED))
    key = shortened("".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:], 300)
    match error["type"]:
        case "extra_forbidden":
            keys = _keys_at(place[:-1], root)
            return f"{key}: unknown key{suggestion(str(place[-1]), keys) or '; the keys here are ' + ', '.join(keys)}"
        case "missing":
            return f"{key}: this key is missing"
        case "value_error":
            return f"{key}: {error['ctx']['error']}"
        case "too_long":
            return f"{key}: more entries than the limit of {error['ctx']['max_length']}"
        case "too_short":
            return f"{key}: it needs {error['ctx']['min_length']} or more entries"
        case "recursion_loop":
            return f"{key}: nested too deeply"
        case kind if kind in _EXPECTED:
            forms = dict.fromkeys(_EXPECTED[other["type"]] for at, other in related if at == place)
            return f"{key}: expected {' or '.join(forms)}, not {_shown(error['input'])}"
    return f"{key}: {error['msg'].replace('Input should', 'it should')} (it is {_shown(error['input'])})"


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return f"a list of {len(value)}" if isinstance(value, list) else "a table"
    if isinstance(value, int) and abs(value) > limits.INTEGER:
        return "a number beyond 64 bits"
    return shortened(repr(value) if isinstance(value, str) else str(value).lower())


def _place(error: ErrorDetails, data: Any) -> tuple[str | int, ...]:
    """Return the error's keys and indices, without pydantic's labels for the forms that it tried."""
    place: list[str | int] = []
    for part in error["loc"]:
        children = dict(enumerate(data)) if isinstance(data, list) and isinstance(part, int) else data
        if isinstance(children, dict) and part in children:
            place.append(part)
            data = children[part]
    return (*place, error["loc"][-1]) if error["type"] == "missing" else tuple(place)


def _keys_at(place: tuple[str | int, ...], root: type[Table]) -> list[str]:
    """Return the keys that the table at `place` may have, by following `place` through the root's JSON schema."""
    schema = root.model_json_schema()

    def forms(node: Any) -> list[dict[str, Any]]:
        if not isinstance(node, dict):
            return []
        if "$ref" in node:
            return forms(schema["$defs"][node["$ref"].rpartition("/")[2]])
        return [form for choice in node["anyOf"] for form in forms(choice)] if "anyOf" in node else [node]

    def child(node: dict[str, Any], part: str | int) -> Any:
        if isinstance(part, int):
            return node.get("items")
        return node.get("properties", {}).get(part, node.get("additionalProperties"))

    nodes = forms(schema)
    for part in place:
        nodes = [form for node in nodes for form in forms(child(node, part))]
    return list(dict.fromkeys(key for node in nodes for key in node.get("properties", ())))
