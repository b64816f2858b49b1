"""This module prints a report on a terminal. Everything goes through `Text`, so that no name is read as markup."""

import re
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.result import Verdict
from vkfarm.report.advice import advice
from vkfarm.report.gaps import MOST_GAPS, TITLES, gap_groups
from vkfarm.report.headline import headline, subject
from vkfarm.report.model import Report
from vkfarm.report.policy import Colour, RunFacts, accepted_by, colour, how_to_accept
from vkfarm.util.text import count, listed, printable
from vkfarm_cli.render import names, tables
from vkfarm_cli.render.tables import STYLES

_HEADLINE_STYLES = {Colour.GREEN: "green", Colour.RED: "red", Colour.ERROR: "red"}
WIDTH = 100
"""A report fits this many columns, unless it is printed on a terminal of another width."""


def console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup, and wraps lines only on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, width=None if stream.isatty() else 1000)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def plain_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(text(heading), overflow="fold")
    return table


def headline_style(report: Report) -> str:
    return _HEADLINE_STYLES.get(colour(RunFacts(report)), "yellow")


def _width(out: Console, full: bool = False) -> int:
    return out.width if out.is_terminal or full else min(out.width, WIDTH)


def _headline(report: Report) -> str:
    """Return the headline with the short names that the tables give the devices."""
    words = headline(report)
    for label, short in zip(report.labels(), names.device_labels(report), strict=True):
        words = words.replace(label, short)
    return words


def print_answer(report: Report) -> None:
    """Print only what was run and the headline."""
    out = console()
    out.print(_prose(subject(report), _width(out), "dim"), soft_wrap=True)
    out.print(_prose(_headline(report), _width(out), headline_style(report), "    "), soft_wrap=True)


def print_report(report: Report, full: bool = False) -> None:
    """Print the answer, and then the results that led to it. With `full`, nothing is folded or shortened."""
    out = console()
    width = _width(out, full)
    # Scripts search the headline, so it stays on one line.
    verdict = text(headline(report) if full else _headline(report), f"bold {headline_style(report)}")
    answer = [_prose(subject(report), width, "dim"), verdict]
    if report.acceptance:
        answer.append(_prose(f"{accepted_by(report)}: {report.acceptance.reason}", width, "yellow"))
    results = (tables.rankings if report.kind == "bench" else tables.comparison)(report, width, full)
    notes = [_prose(f"Note: {note}", width) for note in report.notes]
    remarks = [*_details(report, width, full), *_gaps(report, width, full), *notes]
    parts = [answer, *results, *_advice(report, width), remarks]
    out.print(Text("\n\n").join(Text("\n").join(part) for part in parts if part), soft_wrap=True)


def _prose(content: str, width: int, style: str = "", indent: str = "") -> Text:
    """Wrap each line between words, but never inside a `command`, which is there to be copied."""
    lines = []
    for line in printable(content).split("\n"):
        glued = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), line)
        lines += textwrap.wrap(
            glued,
            width,
            initial_indent=indent,
            subsequent_indent=indent + "  ",
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
    return Text("\n".join(lines).replace("\0", " "), style)


def print_range(reports: Sequence[Report]) -> None:
    """Print one row for the run of each commit in a range."""
    table = plain_table("run", "commit", "verdict")
    for report in reports:
        commit = f"{report.head.hash[:7]} {report.head.subject[:60]}" if report.head else report.revision
        style = headline_style(report) if report.settled else "dim"
        table.add_row(str(report.run), text(commit), text(headline(report), style))
    console().print(table)


def _advice(report: Report, width: int) -> list[list[Text]]:
    """Return what to do about each kernel that gains on some devices and loses on others."""
    short = dict(zip(report.labels(), names.device_labels(report), strict=True))
    parts = []
    for given in advice(report):
        words = _prose(f"Advice for {given.kernel}: {given.words(lambda name: short.get(name, name))}", width)
        words.stylize("bold", 0, len(f"Advice for {given.kernel}:"))
        parts += [[words], [text(given.manifest)] if given.manifest else []]
    return parts


def _named(benchmarks: Sequence[str], full: bool) -> str:
    """Name the benchmarks, or only their kernels if several names would fill the line."""
    if full:
        return listed(benchmarks, len(benchmarks))
    if len(brief := listed(benchmarks, 2)) <= WIDTH - 30:
        return brief
    if len(benchmarks) == 1:
        return "\n  ".join(names.folded(brief, WIDTH - 30))
    kernels = listed(sorted({BenchmarkName(name).kernel for name in benchmarks}), 3)
    return f"{count(len(benchmarks), 'benchmark')} of {kernels}"


def _gaps(report: Report, width: int, full: bool) -> list[Text]:
    """Return what the run cannot vouch for, and what to do about it."""
    groups = gap_groups(report)
    shown = groups if full else groups[:MOST_GAPS]
    lines = []
    for gap, benchmarks, _ in shown:
        title = f"{TITLES[gap.kind]}: {_named(benchmarks, full)}"
        lines += [_prose(title, width, "yellow"), _prose(gap.message, width, indent="    ")]
    if len(groups) > len(shown):
        lines.append(text(f"--full has {count(len(groups) - len(shown), 'more gap')}.", "dim"))
    return [*lines, *([_prose(offer, width)] if (offer := how_to_accept(report)) else [])]


def _details(report: Report, width: int, full: bool) -> list[Text]:
    """Return each distinct detail once, the gravest first, under the benchmarks that have it."""
    found: dict[tuple[Verdict, str], list[tuple[str, str]]] = defaultdict(list)
    for label, pool_report in zip(names.device_labels(report), report.pools, strict=True):
        for result in pool_report.results:
            if result.detail:
                found[result.verdict, result.detail].append((result.benchmark, label))
    lines = []
    seen: Counter[Verdict] = Counter()
    for (verdict, detail), places in sorted(found.items(), key=lambda item: item[0][0].rank):
        seen[verdict] += 1
        if full or seen[verdict] <= (20 if verdict.is_new_fault else 6):
            benchmarks, labels = (list(dict.fromkeys(column)) for column in zip(*places, strict=True))
            where = "every device" if 1 < len(labels) == len(report.pools) else listed(labels)
            title = _prose(f"{verdict}: {_named(benchmarks, full)} on {where}", width, STYLES.get(verdict, ""))
            lines.append(Text.assemble(title, "\n", _prose(detail.strip(), width, indent="    ")))
    if len(found) > len(lines):
        lines.append(text(f"--full has {count(len(found) - len(lines), 'more detail')}.", "dim"))
    return lines
