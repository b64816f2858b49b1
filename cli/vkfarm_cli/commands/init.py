"""`vkfarm init` writes a starter suite, and `vkfarm schema` prints the manifest's schema."""

import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.util.text import listed


def init(
    folder: Annotated[Path, typer.Argument(help="Usually the repository's root.", file_okay=False)] = Path(),
) -> None:
    """Write a small working suite: vkfarm.toml, its schema for editors, and gemm.comp.

    \b
    Example:
      vkfarm init && vkfarm bench
    """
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
