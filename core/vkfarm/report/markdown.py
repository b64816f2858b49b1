"""A report as the pull-request comment. Each part has its share of the room, and the folded rest gets what is left."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

from vkfarm.manifest.overrides import as_list_entry
from vkfarm.model.result import Verdict
from vkfarm.report import markdown_tables as tables
from vkfarm.report.advice import Advice, advice
from vkfarm.report.gaps import TITLES, gap_groups
from vkfarm.report.headline import headline
from vkfarm.report.markdown_tables import TableRow
from vkfarm.report.markup import code, fenced, folded, left_out, log, plain, size, within
from vkfarm.report.model import Report
from vkfarm.report.policy import RunFacts, accepted_by, colour, how_to_accept, is_accepted
from vkfarm.util.text import count, listed

ROOM = 60_000
"""The most bytes in a comment. GitHub refuses a comment of more than 65,536 characters."""
MARKER = "<!-- vkfarm"
"""This opens every comment, so that a program can find it again."""
LARGEST = 8
OPEN_FAULTS = 3

_SOURCES = {"recorded": "replayed from a recording", "imported": "imported from elsewhere"}


def markdown(report: Report, dashboard_url: str | None = None, only: Sequence[str] = ()) -> str:
    """Return the comment. `only` holds the run's filters."""
    rows, acceptance = tables.rows(report), report.acceptance
    largest = [] if report.kind == "bench" else tables.largest(rows, LARGEST)
    icon = colour(RunFacts(report, filtered=bool(only)))
    marker = f"{MARKER} run {report.run} -->" if report.run else f"{MARKER} -->"
    coarser = [row for row in rows if row.result.lost_accuracy and report.kind != "bench"]
    parts = [
        f"{marker}\n### {icon} {plain(title(report, only), 500)}",
        _subject(report, dashboard_url),
        log(report.error, 30) if report.error else "",
        f"{plain(accepted_by(report), 300)}: {code(acceptance.reason, 500)}" if acceptance else "",
        tables.devices(report, 10_000) if report.pools else "",
        *_faults(rows, 12_000),
        f"**Largest changes**\n\n{tables.results(largest, 6_000)}" if largest else "",
        f"**Less accurate than base**\n\n{tables.results(coarser, 3_000)}" if coarser else "",
        *within(map(_advice, advice(report)), 8_000),
        _list("**Not measured**", list(_gaps(report)), 8_000),
        how_to_accept(report),
        _list("**Notes**", [*_sources(report), *(plain(note, 400) for note in report.notes)], 3_000),
        _details(rows, 4_000),
    ]
    text = "\n\n".join(filter(None, parts))
    return "\n\n".join(filter(None, [text, _rest(report, rows, largest, ROOM - size(text) - 500)]))


def title(report: Report, only: Sequence[str] = ()) -> str:
    """Return the headline as a sentence of plain text."""
    line = {"refused": "could not run", "planning": "planning"}.get(report.state) or headline(report)
    if is_accepted(report):
        line = f"accepted: {line}"
    if only:
        line = f"{line}; only {listed(list(only))} was run"
    return line[:1].upper() + line[1:]


def run_url(dashboard_url: str, run: int) -> str:
    return f"{quote(dashboard_url.rstrip('/'), safe=':/%[]')}/run?run={run}"


def _subject(report: Report, dashboard_url: str | None) -> str:
    head = f"{code(report.head.hash[:7])} {code(report.head.subject, 80)}" if report.head else code(report.revision)
    sides = head.strip() + (f" against {code(report.base.hash[:7])}" if report.base else "")
    link = f"[Dashboard]({run_url(dashboard_url, report.run)})" if dashboard_url and report.run else ""
    return " · ".join(filter(None, [f"vkfarm run {report.run}" if report.run else "vkfarm", sides, link]))


def _places(rows: Sequence[TableRow], most: int) -> str:
    benchmarks = list(dict.fromkeys(row.result.benchmark for row in rows))
    devices = list(dict.fromkeys(row.device for row in rows))
    return f"{listed([code(name) for name in benchmarks], most)} on {listed([plain(name) for name in devices])}"


def _faults(rows: Sequence[TableRow], room: int) -> list[str]:
    """Return a paragraph for each distinct fault. All but the first few are folded."""
    alike: dict[tuple[Verdict, str], list[TableRow]] = defaultdict(list)
    for row in rows:
        if row.result.verdict.is_new_fault:
            alike[row.result.verdict, row.result.detail].append(row)
    names = {Verdict.WRONG: "Wrong output", Verdict.FAILED: "Failed"}
    # Wrong outputs and failures take turns, since many of one kind would hide the other.
    by_kind = [[key for key in alike if key[0] == verdict] for verdict in names]
    keys = [key for _, _, key in sorted((at, kind, key) for kind in (0, 1) for at, key in enumerate(by_kind[kind]))]
    shown = within(
        (
            f"❌ **{names[verdict]}:** {_places(alike[verdict, detail], 2)}" + (f"\n\n{log(detail)}" if detail else "")
            for verdict, detail in keys
        ),
        room,
    )
    rest = [*shown[OPEN_FAULTS:], *([left_out(len(keys) - len(shown))] if len(shown) < len(keys) else [])]
    summary = count(len(keys) - len(shown[:OPEN_FAULTS]), "more fault")
    return [*shown[:OPEN_FAULTS], folded(summary, "\n\n".join(rest)) if rest else ""]


def _advice(given: Advice) -> str:
    if size(given.manifest) >= 3_000:
        given = replace(given, overrides=())
    text = f"💡 **Advice for {code(given.kernel)}:** {given.words(plain, code)}"
    if not given.overrides:
        return text
    entries = fenced("\n".join(map(as_list_entry, given.overrides)), "toml")
    other = folded("Or to the end of the kernel's inline list of overrides", entries)
    return f"{text}\n\n{fenced(given.manifest, 'toml')}\n\n{other}"


def _gaps(report: Report) -> Iterator[str]:
    owing = [(label, pool) for label, pool in report.labelled_pools() if pool.state == "missing"]
    if owing:
        names = [f"{plain(label)} ({count(pool.expected - pool.finished, 'result')})" for label, pool in owing]
        yield f"{'Cancelled on' if report.state == 'cancelled' else 'No answer from'} {listed(names, 20)}"
    if report.uncovered:
        yield f"Changed, and read by no benchmark: {listed([code(path) for path in report.uncovered], 12)}"
    for gap, benchmarks, devices in gap_groups(report):
        places = f"{listed([code(name) for name in benchmarks], 4)} on {listed([plain(name) for name in devices])}"
        yield f"{TITLES[gap.kind].capitalize()}: {places}. {_with_code(gap.message)}"


def _with_code(message: str) -> str:
    """Return a message as plain text, but for the parts between backticks."""
    parts = message.split("`")
    return " ".join(code(part, 600) if at % 2 else plain(part, 600) for at, part in enumerate(parts) if part.strip())


def _details(rows: Sequence[TableRow], room: int) -> str:
    """Return each distinct detail of the results that are not faults, such as that base was wrong."""
    alike: dict[str, list[TableRow]] = defaultdict(list)
    for row in rows:
        if row.result.detail and not row.result.verdict.is_new_fault:
            alike[row.result.detail].append(row)
    items = [f"{_places(found, 2)}: {code(detail, 300)}" for detail, found in alike.items()]
    return folded(count(len(items), "detail"), _bullets(items, room)) if items else ""


def _sources(report: Report) -> Iterator[str]:
    for source, words in _SOURCES.items():
        if names := [plain(part.pool.label) for part in report.pools if part.source == source]:
            yield f"The results of {listed(names, 8)} were {words}, not measured for this run."


def _list(heading: str, items: Sequence[str], room: int) -> str:
    return f"{heading}\n\n{_bullets(items, room)}" if items else ""


def _bullets(items: Sequence[str], room: int) -> str:
    # The zero-width space keeps an item that starts like a list or a rule from becoming one.
    lines = within((f"- {item}" if item[:1].isalpha() else f"- \u200b{item}" for item in items), room)
    more = [f"- {left_out(len(items) - len(lines))}"] if len(lines) < len(items) else []
    return "\n".join([*lines, *more])


def _rest(report: Report, rows: Sequence[TableRow], shown: Sequence[TableRow], room: int) -> str:
    if report.kind == "bench":
        return tables.ranking(rows, room) if rows else ""
    rest = [row for row in rows if row.result.verdict != Verdict.UNCHANGED and row not in shown]
    return folded(count(len(rest), "other result"), tables.results(rest, room)) if rest else ""
