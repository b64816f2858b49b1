"""A report on standard output, in the form that was asked for."""

import json
from typing import Literal, NoReturn

import typer

from vkfarm.errors import InputError
from vkfarm.report.document import document
from vkfarm.report.model import Report
from vkfarm_cli import terminal

Form = Literal["table", "json", "markdown"]


def form(as_json: bool, as_markdown: bool) -> Form:
    if as_json and as_markdown:
        raise InputError("give --json or --markdown, not both")
    return "json" if as_json else "markdown" if as_markdown else "table"


def show(report: Report, wanted: Form) -> None:
    if wanted == "json":
        print(json.dumps(document(report)))
    else:
        terminal.print_report(report)


def conclude(report: Report, wanted: Form) -> NoReturn:
    """Show the report, and exit with its status."""
    if report.state == "refused":
        raise InputError(report.error)
    show(report, wanted)
    raise typer.Exit(report.status)
