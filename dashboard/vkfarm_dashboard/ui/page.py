"""All views draw with these helpers. Users' text reaches a page only through `markup`, never as a Streamlit label."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import streamlit as st

from vkfarm.errors import InputError, UnavailableError, VkfarmError
from vkfarm.model.repo import Repo
from vkfarm.store import repos
from vkfarm.store.dashboard import run_details
from vkfarm.store.database import Connection, storable
from vkfarm.util.text import printable
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.ui.markup import HtmlContent, banner, tag, url
from vkfarm_dashboard.ui.spreadsheet import CsvRow, as_csv

log = logging.getLogger(__name__)
ALL_REPOSITORIES = "All repositories"


def show(view: Callable[[], None]) -> None:
    try:
        view()
    except UnavailableError as error:
        log.warning("%s", error)
        write(banner("unsure", "The farm's database does not answer", str(error), "This page tries again by itself."))
        watch(lambda connection: True, False, seconds=5)
    except VkfarmError as error:
        write(banner("unsure", "This page cannot be shown", str(error)))
    except Exception:
        log.exception("a page failed")
        write(banner("failed", "This page failed", "The cause is in the dashboard's log."))


def write(*content: HtmlContent) -> None:
    st.html(str(tag("div.vk", content)))


def title(text: HtmlContent, below: HtmlContent = None) -> None:
    write(tag("h1", text), below and tag("p.quiet", below))


def section(text: HtmlContent, below: HtmlContent = None, *content: HtmlContent) -> None:
    write(tag("h2", text), below and tag("p.quiet", below))
    if content:
        write(content)


def empty(text: str, command: str = "") -> None:
    write(tag("div.empty", tag("p", text), command and tag("code", command)))


def download(
    name: str, rows: Callable[[], Iterable[CsvRow]], header: Sequence[str], label: str = "Download CSV"
) -> None:
    """Draw a button for a CSV file, which is made only when it is asked for."""
    file = f"{name}.csv"
    st.download_button(label, lambda: as_csv(header, rows()), file, "text/csv", on_click="ignore", key=f"csv-{name}")


def watch(read: Callable[[Connection], object], seen: object, seconds: float) -> None:
    """Draw the page again when `read` no longer gives what the page was drawn from."""
    drawing = True

    @st.fragment(run_every=seconds)
    def check() -> None:
        if drawing:
            return
        try:
            with reading() as connection:
                changed = read(connection) != seen
        except VkfarmError:
            return
        if changed:
            st.rerun()

    check()
    drawing = False


def parameter(name: str) -> str:
    return storable(st.query_params.get(name, "")).strip()


def navigate(**changes: str | None) -> None:
    """Change the URL's parameters in one step of the browser's history, so that Back never lands half way."""
    st.query_params.from_dict({name: value for name, value in (st.query_params.to_dict() | changes).items() if value})


def here(**changes: str | None) -> str:
    """Return the address of this page with some parameters changed."""
    return url("", **st.query_params.to_dict() | changes).removeprefix("./")


def number(name: str) -> int | None:
    if not (text := parameter(name)):
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise InputError(f"{name} must be a number, not {text[:80]!r}")
    return int(text)


def _bind(name: str, value: str, resets: Sequence[str]) -> Callable[[], None]:
    """Show `value` in the widget `name`, and give the callback that copies a change into the URL."""
    st.session_state[name] = value

    def changed() -> None:
        navigate(**dict.fromkeys(resets), **{name: st.session_state[name]})

    return changed


def choice(label: str, name: str, options: Sequence[str], default: str = "", resets: Sequence[str] = ()) -> str:
    value = parameter(name) if parameter(name) in options else default or options[0]
    st.selectbox(label, options, format_func=_spaced, key=name, on_change=_bind(name, value, resets))
    return value


def _spaced(name: str) -> str:
    """Return a name with spaces between its parts. The box's search takes a space like any other letter."""
    return name.replace("/", " / ").replace(",", ", ")


def switch(label: str, name: str, options: Sequence[str], default: str = "", resets: Sequence[str] = ()) -> str:
    value = parameter(name) if parameter(name) in options else default or options[0]
    st.segmented_control(label, options, key=name, on_change=_bind(name, value, resets), required=True)
    return value


def text(label: str, name: str, hint: str, resets: Sequence[str] = ()) -> str:
    st.text_input(label, key=name, placeholder=hint, on_change=_bind(name, parameter(name), resets))
    return parameter(name)


def repository() -> tuple[Repo | None, list[str]]:
    """Return the repository that the URL names, or else the one with the newest run, and the names of all."""
    with reading() as connection:
        names = [listed.name for listed in repos.listing(connection)]
        if not names:
            return None, []
        last = st.session_state.get("last_repo")
        if last not in names:
            last = run_details.newest_repo(connection) or names[0]
        repo = repos.find(connection, parameter("repo") or last)
    st.session_state["last_repo"] = repo.name
    if len(names) > 1 and not parameter("repo"):
        st.query_params["repo"] = repo.name
    return repo, names


def chosen_repository() -> str | None:
    """Return the repository that the URL names or the visitor last looked at, or None for all of them."""
    name = parameter("repo") or st.session_state.get("last_repo")
    return None if name == ALL_REPOSITORIES else name


def repository_choice(repo: Repo, names: list[str]) -> None:
    if len(names) > 1:
        choice("Repository", "repo", names, repo.name, resets=("benchmark", "commit", "kernel", "at"))


def no_repository(heading: str) -> None:
    title(heading)
    empty("The farm has no repository yet. Add one, and this page fills in by itself.", "vkfarm repo add NAME URL")
    watch(lambda connection: bool(repos.listing(connection)), False, seconds=5)


def pin(name: str, value: str) -> None:
    """Put a default into the URL, so that a copy of it shows the same later."""
    if value and not parameter(name):
        st.query_params[name] = value


def code(content: str, language: str | None = None) -> None:
    height: int | Literal["content"] = 420 if content.count("\n") > 20 else "content"
    st.code(printable(content), language=language, wrap_lines=language not in ("diff", "toml"), height=height)
