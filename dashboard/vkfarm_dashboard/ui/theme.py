"""The theme says how vendors, verdicts, commits and times look. Each colour comes with a word or a sign."""

import zlib
from datetime import UTC, datetime

from markupsafe import Markup

from vkfarm.git.repository import Commit
from vkfarm.model.result import Verdict
from vkfarm.report.model import Report
from vkfarm.report.policy import dashboard_label
from vkfarm.util.text import count
from vkfarm_dashboard.ui.markup import HtmlContent, html, pill, tag

_VENDORS = {"NVIDIA": "#69a500", "AMD": "#e5352b", "Intel": "#1e88e5", "Mesa": "#9b6bdf", "Google": "#d99a1b"}
_OTHERS = ("#00a3bf", "#8f9a3c", "#3fae84", "#6b8fa3", "#d668b5", "#b0764f", "#7583d9")
SIGNS = {
    Verdict.WRONG: "✖",
    Verdict.FAILED: "✖",
    Verdict.BROKEN: "✖",
    Verdict.SLOWER: "▲",
    Verdict.FASTER: "▼",
    Verdict.UNDECIDED: "?",
    Verdict.SAME: "≈",
}


def colour(vendor: str) -> str:
    """Return a vendor's colour. It follows from the name alone, and so is the same on every page."""
    return _VENDORS.get(vendor) or _OTHERS[zlib.crc32(vendor.encode()) % len(_OTHERS)]


def vendor_style(vendor: str) -> str:
    return f"--vendor: {colour(vendor)}"


def dotted(vendor: str, text: str | None = None) -> Markup:
    return html([tag("span.dot", style=vendor_style(vendor)), text or vendor])


def card(vendor: str, figures: HtmlContent, *notes: HtmlContent) -> Markup:
    parts = tag("strong", dotted(vendor)), tag("div.figure", figures), (tag("small", note) for note in notes if note)
    return tag("div.card", parts, style=vendor_style(vendor))


def flag(verdict: Verdict, text: str) -> Markup:
    return tag(f"span.toned.{verdict}", f"{SIGNS.get(verdict, '')} {text}".strip())


def commit(of: Commit) -> Markup:
    return html([tag("code", of.hash[:7], title=of.hash), " ", of.subject])


def state(report: Report) -> Markup:
    return pill(*dashboard_label(report))


def span(seconds: float) -> str:
    if seconds >= 2 * 86400:
        return count(round(seconds / 86400), "day")
    return next(
        (f"{seconds / size:.0f} {unit}" for unit, size in (("h", 3600), ("min", 60)) if seconds >= 1.5 * size),
        f"{max(seconds, 0):.0f} s",
    )


def ago(moment: datetime | None) -> Markup:
    if moment is None:
        return Markup()
    text = f"{span((datetime.now(UTC) - moment).total_seconds())} ago"
    return tag("span.tight", text, title=f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC")
