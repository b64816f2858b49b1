import re
from html.parser import HTMLParser
from pathlib import Path

import cmarkgfm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.fixtures.store import answers, pool, report, result
from tests.report.examples import ACCEPTANCES, REPORTS, timed
from vkfarm.git.repository import Commit
from vkfarm.model.result import Verdict
from vkfarm.report.markdown import markdown
from vkfarm.report.model import Acceptance

DASHBOARD = "https://farm.example.com/"


def with_acceptance(found, acceptance):
    return found.model_copy(update={"acceptance": acceptance})


@pytest.mark.parametrize("kind", REPORTS)
def test_the_exact_text(kind):
    expected = (Path(__file__).parent / "comments" / f"{kind}.md").read_text(encoding="utf-8")
    assert markdown(with_acceptance(REPORTS[kind], ACCEPTANCES.get(kind)), DASHBOARD) + "\n" == expected


class Page(HTMLParser):
    """A comment as GitHub's own parser renders it, with raw HTML let through."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.prose, self.code, self._in_code = [], "", "", False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))
        self._in_code |= tag == "code"

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"

    def handle_data(self, data):
        self.code += data * self._in_code
        self.prose += " " if self._in_code else data


def everywhere(text):
    """Return a comment with this text in every place that a user can fill."""
    name = text.replace("/", "")
    one, other = pool(f"{text}1", f"{text}1"), pool(f"{text}2", f"{text}2")
    undo = {"defines": {"D": text}}
    found = report(
        answers(one, timed(-0.1, f"k{name}/default/{text}"), result("failed", f"{text}/v/c", detail=f"x{text}")),
        answers(other, timed(0.1, f"k{name}/default/{text}", undo=undo), result("undecided", f"{text}/v/c")),
        answers(pool("W", f"{text}4"), result("new", f"{text}/v/c", detail=f"x{text}")),
        answers(pool("V", f"{text}3"), state="missing", expected=1, source="imported"),
        run=1,
        head=Commit(hash="1" * 40, subject=f"x{text}"),
        error=f"x{text}",
        notes=(f"{text}x",),
        uncovered=(f"x{text}",),
    )
    return Page(markdown(with_acceptance(found, Acceptance(author=text, reason=f"x{text}")), DASHBOARD, [text]))


PIECES = [
    *("@octocat", "@acme/team", "#12", "GH-12", "acme/kernels#1", "deadbeef1", ":tada:", "a@example.com", "$x$"),
    *("http://example.com", "www.example.com", "[a](b)", "![a](b)", "<img src=x>", "</details>", "<!--", "&#64;x"),
    *(
        "`",
        "```",
        "~~~",
        "|",
        "\\",
        "\n",
        "\r",
        " ",
        "    ",
        "**",
        "_",
        "~~",
        "---",
        "1. ",
        "- [ ] ",
        "> ",
        "\0",
        "\u202e",
    ),
]


@settings(derandomize=True, deadline=None, max_examples=150)
@example(PIECES)
@example(["\\", "|"])
@given(st.lists(st.sampled_from(PIECES), max_size=5))
def test_users_text_is_inert(pieces):
    page = everywhere("".join(pieces))
    assert page.tags == everywhere("plain").tags
    assert not re.search(r"@\w|#\d|GH-\d|:\w+:|://|www\.|\b[0-9a-f]{7,}\b|\u202e", page.prose)


def test_the_comment_says_why_a_result_has_no_base():
    found = report(
        *(answers(pool(vendor), result("new", detail="base is wrong: y differs")) for vendor in ("AMD", "Intel"))
    )
    assert "`gemm/default/M=64` on AMD Test Card and Intel Test Card: `base is wrong: y differs`" in markdown(found)


def test_a_name_is_shown_as_it_is():
    assert "k|a`b<c>*d*/default/|a`b<c>*d*" in everywhere("|a`b<c>*d*").code


@pytest.mark.parametrize("verdict", ["slower", "failed", "undecided"])
@pytest.mark.parametrize("filler", ["", "💥|" * 60], ids=["short", "long"])
def test_five_thousand_results_fit_and_keep_what_matters(verdict, filler):
    def many(of):
        names = [f"kernel{at % 50}/default/N={at}{filler}" for at in range(999)]
        return [result(verdict, name, change=0.3, detail=f"{of} {name}\n" * 20) for name in names]

    pools = [answers(pool("NVIDIA", f"Card {at}{filler}"), *many(at), timed(-0.5)) for at in range(5)]
    pools.append(answers(pool("AMD"), timed(0.02), result("wrong", "last/default/N=1", detail="one bad element")))
    text = markdown(report(*pools, answers(pool("Intel"), state="missing", expected=9), notes=(filler * 9,) * 99))
    assert 40_000 < len(text.encode()) <= 60_000
    above = text.rpartition("<details>")[0]
    for part in (
        "one bad element",
        "AMD Test Card | 🔴 slower | +2.0 %",
        "No answer from Intel",
        "Advice for `conv2d`",
    ):
        assert part in above
    assert re.search(r"\n\n[\d,]+ more left out for lack of room.\n\n</details>$", text)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(Verdict), max_size=4), st.booleans(), st.booleans(), st.integers(0, 3))
def test_no_headline_is_green_over_missing_data(verdicts, accepted, required, gap):
    results = [result(verdict, f"k/default/N={at}") for at, verdict in enumerate(["faster", *verdicts])]
    results += [[result("undecided")], [result("removed", coverage_lost=True)], [], []][gap]
    absent = [answers(pool("AMD"), state="missing", expected=1, required=required)] * (gap == 2)
    found = report(answers(pool("NVIDIA"), *results), *absent, uncovered=("a.cpp",) * (gap == 3))
    heading = markdown(with_acceptance(found, Acceptance(author="a", reason="b") if accepted else None)).split("\n")[1]
    assert "🟢" not in heading
    assert "not measured" in heading
