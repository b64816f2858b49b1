"""`vkfarm init` describes shaders or writes a starter suite, and `vkfarm schema` prints the manifest's schema."""

import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.util.text import listed

_SHADER_SUFFIXES = (".comp", ".glsl", ".hlsl", ".slang", ".wgsl", ".spv")
"""A path like this that does not exist is a misspelt shader, not a folder to make."""


def init(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Your shaders; or a folder for the sample suite.", show_default=False),
    ] = None,
    define: Annotated[
        list[str] | None, typer.Option("--define", "-D", help="A define that the shaders need, as NAME=TEXT.")
    ] = None,
    include: Annotated[list[Path] | None, typer.Option("--include", "-I", help="A folder of includes.")] = None,
    entry: Annotated[str | None, typer.Option(help="The entry point, if there are several.")] = None,
) -> None:
    """Describe your shaders in vkfarm.toml, or without any, write a small working suite.

    A kernel is added for each shader, with its bindings, types, constants and workgroup size. What only you know is
    marked FILL IN. Nothing is overwritten.

    \b
    Example:
      vkfarm init shaders/blur.comp -D RADIUS=4
    """
    first, *others = paths or [Path()]
    if others or first.is_file() or (first.suffix in _SHADER_SUFFIXES and not first.is_dir()):
        _describe([first, *others], define or [], include or [], entry)
    else:
        _write_starter(first)


def _describe(shaders: list[Path], defines: list[str], folders: list[Path], entry: str | None) -> None:
    from vkfarm.manifest.load import read_manifest
    from vkfarm.sources.suite.interface.draft import MARK
    from vkfarm.util.files import write_atomically
    from vkfarm_cli.local.drafts import drafts

    manifest, schema_file = Path("vkfarm.toml"), Path("vkfarm.schema.json")
    is_new = not manifest.exists()
    before = f"#:schema ./{schema_file}\n".encode() if is_new else manifest.read_bytes()
    tables = drafts(shaders, defines, folders, entry)
    if taken := sorted(tables.keys() & read_manifest(before).kernels.keys()):
        raise InputError(f"{manifest} already has the kernel {listed(taken)}, so nothing was written")
    added = "".join(f"\n{table}" for table in tables.values())
    after = before + added.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
    read_manifest(after, "nothing was written, since the manifest would not be valid")
    write_atomically(manifest, after)
    if is_new and not os.path.lexists(schema_file):
        schema_file.write_text(_schema_text(), encoding="utf-8")
    print(f"Added {listed(list(tables))} to {manifest}. Complete the lines marked {MARK}, and run `vkfarm bench`.")


def _write_starter(folder: Path) -> None:
    starter = {
        name: files("vkfarm_cli").joinpath("starter", name).read_bytes() for name in ("vkfarm.toml", "gemm.comp")
    }
    starter["vkfarm.schema.json"] = _schema_text().encode()
    for name in starter:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} already exists, so nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in starter.items():
        (folder / name).write_bytes(content)
    print(f"Wrote {listed([str(folder / name) for name in starter])}.")
    print("`vkfarm bench` checks and times it. Commit it, edit the shader, and `vkfarm compare HEAD` judges the edit.")


def schema() -> None:
    """Print the manifest's JSON Schema, for editors.

    \b
    Example:
      vkfarm schema > vkfarm.schema.json
    """
    print(_schema_text(), end="")


def _schema_text() -> str:
    from vkfarm.manifest.schema import json_schema

    return json.dumps(json_schema(), indent=2) + "\n"
