"""This module runs commands, and turns an expected error into one line and an exit status."""

import io
import sys
from collections.abc import Callable

import typer

from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.run import ExitStatus


def app_with(*commands: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command()(command)
    return app


def invoke(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="vkfarm")
    except (VkfarmError, OSError) as error:
        from vkfarm.util.text import printable

        print(f"vkfarm: {printable(str(error))}", file=sys.stderr)
        sys.exit(ExitStatus.INCOMPLETE if isinstance(error, UnavailableError | OSError) else ExitStatus.BAD_INPUT)
