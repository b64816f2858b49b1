"""A report on standard output, in the form that was asked for."""

import json
import sys
from typing import Literal, NoReturn

import typer

from vkfarm.errors import InputError
from vkfarm.report.document import document
from vkfarm.report.model import Report
from vkfarm_cli.render import terminal

Form = Literal["table", "json", "markdown"]


def form(as_json: bool, as_markdown: bool) -> Form:
    if as_json and as_markdown:
        raise InputError("give --json or --markdown, not both")
    return "json" if as_json else "markdown" if as_markdown else "table"


def show(report: Report, wanted: Form, only: tuple[str, ...] = ()) -> None:
    """`only` has the filters of a run that no farm knows."""
    if wanted == "json":
        print(json.dumps(document(report)))
    elif wanted == "markdown":
        sys.stdout.buffer.write(f"{_markdown(report, only)}\n".encode())  # UTF-8, whatever the console's code page
    else:
        terminal.print_report(report)


def _markdown(report: Report, only: tuple[str, ...]) -> str:
    """A farm's run is worded by its coordinator, which knows the dashboard's address and who accepted what."""
    from vkfarm.report.markdown import markdown

    if report.run is None:
        return markdown(report, only=only)
    from vkfarm_cli.remote.client import Client

    return str(Client.find().call("GET", f"/api/runs/{report.run}/markdown")["markdown"])


def conclude(report: Report, wanted: Form, only: tuple[str, ...] = ()) -> NoReturn:
    """Show the report, and exit with its status."""
    if report.state == "refused":
        raise InputError(report.error)
    show(report, wanted, only)
    raise typer.Exit(report.status)
