"""These helpers build HTML, and escape everything that `tag` did not make."""

from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from markupsafe import Markup, escape

from vkfarm.util.text import printable

HtmlContent = str | Iterable["HtmlContent"] | None


def html(content: HtmlContent) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(printable(content))
    return Markup().join(map(html, content or ()))


def tag(name: str, *content: HtmlContent, **attributes: object) -> Markup:
    """Return an element. `name` may carry classes, as in `div.card.slower`."""
    element, *classes = name.split(".")
    attributes["class"] = " ".join(filter(None, classes))
    written = "".join(f' {key}="{html(str(value))}"' for key, value in attributes.items() if value)
    return Markup(f"<{element}{written}>{html(content)}</{element}>")


def url(view: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"./{view}?{query}" if query else f"./{view}"


def link(content: HtmlContent, view: str, **parameters: object) -> Markup:
    return tag("a", content, href=url(view, **parameters))


def joined(parts: Iterable[HtmlContent], separator: str = " · ") -> Markup:
    return html(separator).join(filter(None, map(html, parts)))


def breakable(name: str) -> Markup:
    """Return a benchmark's name, which may wrap after a comma."""
    return Markup(",<wbr>").join(map(html, name.split(",")))


def table(headings: Sequence[HtmlContent], rows: Iterable[Sequence[HtmlContent]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    labels = [{"data-label": html(heading).striptags()} for heading in headings]  # A phone shows these for the head.
    lines = ([tag("td", tag("div", cell), **label) for cell, label in zip(row, labels, strict=False)] for row in rows)
    body = tag("tbody", (tag("tr", cells) for cells in lines))
    return tag("div.scroll", tag("table.list.stacked" if len(headings) > 3 else "table.list", head, body))


def pill(tone: str, text: str) -> Markup:
    return tag(f"span.pill.toned.{tone}", text)


def banner(tone: str, lead: HtmlContent, *more: HtmlContent) -> Markup:
    return tag(f"div.banner.{tone}", tag("strong", lead), (tag("p", paragraph) for paragraph in more if paragraph))
