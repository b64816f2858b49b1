"""The JSON around a run file or a bundle: what it is, its version, and a checksum of its content."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from vkfarm.errors import InputError
from vkfarm.model.record import Record, digest

VERSION = 1
LARGEST = 64 * 2**20
"""The most bytes of JSON, whether or not the file is compressed."""

FileFormat = Literal["vkfarm-run", "vkfarm-bundle"]
_Content = TypeVar("_Content", bound=Record)
_OTHERS = {
    "vkfarm-run": "it is a run file: `vkfarm import` takes it",
    "vkfarm-bundle": "it is a bundle of plans, which has no results: `vkfarm bench --plans` measures it",
}
_NOUNS = {"vkfarm-run": "run file", "vkfarm-bundle": "bundle"}


def seal(format: FileFormat, content: dict[str, Any]) -> bytes:
    sealed = {"format": format, "version": VERSION, "sha256": _checksum(content), "content": content}
    return json.dumps(sealed, separators=(",", ":")).encode() + b"\n"


def unseal(data: bytes, format: FileFormat, kind: type[_Content]) -> _Content:
    noun = _NOUNS[format]
    if len(data) > LARGEST:
        raise InputError(f"it is larger than the limit of {LARGEST // 2**20} MiB")
    try:
        sealed = json.loads(data)
        found = sealed.get("format") if isinstance(sealed, dict) else None
        if found != format:
            raise InputError(_OTHERS.get(str(found), f"it is not a {noun} of vkfarm's"))
        _check_version(sealed.get("version"))
        if sealed.get("sha256") != _checksum(sealed.get("content")):
            raise InputError(f"the {noun} is damaged or was edited: its checksum does not match")
        return kind.model_validate(sealed.get("content"))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"the {noun} is malformed: {'.'.join(map(str, first['loc']))[:200]}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not a {noun}, or is damaged or cut short: {error}") from None


def read(path: Path) -> bytes:
    """Return a file's JSON. Of a file over the limit, just enough is read to refuse it."""
    try:
        with path.open("rb") as file:
            return (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(LARGEST + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"it is damaged or cut short: {error}") from None
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise InputError("it is damaged: it has no version")
    if version > VERSION:
        raise InputError(f"it has format version {version}, and this vkfarm reads up to {VERSION}: upgrade vkfarm")


def _checksum(content: object) -> str:
    """Hash the values, so that the checksum survives other spacing, another order of keys, and 1 for 1.0."""
    return digest(json.dumps(json.loads(json.dumps(content), parse_int=float), sort_keys=True).encode())
