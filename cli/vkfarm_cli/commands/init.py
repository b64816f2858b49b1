"""`vkfarm init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError


def init(
    folder: Annotated[Path, typer.Argument(help="Usually the repository's root.", file_okay=False)] = Path(),
) -> None:
    """Write a small working suite: vkfarm.toml and gemm.comp.

    \b
    Example:
      vkfarm init && vkfarm bench
    """
    starter = {folder / name: files("vkfarm_cli").joinpath("starter", name) for name in ("vkfarm.toml", "gemm.comp")}
    for path in starter:
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} already exists, so nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for path, source in starter.items():
        path.write_bytes(source.read_bytes())
    print(f"Wrote {' and '.join(map(str, starter))}.")
    print("`vkfarm bench` checks and times it. Commit it, edit the shader, and `vkfarm compare HEAD` judges the edit.")
