"""Pull requests as the bot last saw them, and the runs that it starts and stops for them."""

from vkfarm.model.record import Record
from vkfarm.model.run import Priority, Request, Selection
from vkfarm.report.markdown import MARKER
from vkfarm.report.policy import CheckState
from vkfarm.store import runs
from vkfarm.store.database import Connection
from vkfarm_coordinator.forge import outbox, watches
from vkfarm_coordinator.forge.github.payloads import Pull
from vkfarm_coordinator.forge.outbox import CheckPost, TextPost


class Known(Record):
    repo: str
    number: int
    head: str
    target: str
    open: bool
    run: int | None = None
    """Of this head. There is none while it waits for approval."""

    def agrees_with(self, pull: Pull) -> bool:
        return (self.head, self.target, self.open) == (pull.head.sha, pull.base.ref, pull.state == "open")


def find(connection: Connection, repo: str, number: int) -> Known | None:
    row = connection.execute("SELECT * FROM pulls WHERE repo = %s AND number = %s", [repo, number]).fetchone()
    return Known(**row) if row else None


def _save(connection: Connection, known: Known) -> Known:
    connection.execute(
        """INSERT INTO pulls (repo, number, head, target, open, run)
           VALUES (%(repo)s, %(number)s, %(head)s, %(target)s, %(open)s, %(run)s) ON CONFLICT (repo, number)
           DO UPDATE SET head = excluded.head, target = excluded.target, open = excluded.open, run = excluded.run""",
        dict(known),
    )
    return known


def follow(connection: Connection, repo: str, pull: Pull, trusted: bool) -> Known:
    """Catch up with a pull request's present state."""
    before = find(connection, repo, pull.number)
    if before and before.agrees_with(pull):
        return before
    same_head = before is not None and before.head == pull.head.sha
    run = before.run if before and same_head else None
    now = Known(
        repo=repo, number=pull.number, head=pull.head.sha, target=pull.base.ref, open=pull.state == "open", run=run
    )
    if before and before.run and not (same_head and (now.open or pull.merged_at)):
        cancel(connection, before)
    if not now.open or (before and run and before.target == now.target and not _cancelled(connection, run)):
        return _save(connection, now)
    if trusted or run:
        return start(connection, now)
    _ask_for_approval(connection, now)
    return _save(connection, now)


def start(connection: Connection, known: Known, only: tuple[str, ...] = ()) -> Known:
    cancel(connection, known)
    request = Request(repo=known.repo, commit=known.head, target=known.target, selection=Selection(only=only))
    run = runs.create(connection, request, Priority.INTERACTIVE)
    watches.add(connection, run, known.repo, known.head, known.number)
    return _save(connection, known.model_copy(update={"run": run}))


def cancel(connection: Connection, known: Known) -> bool:
    """False if nothing was left to stop."""
    if known.run is None or not runs.cancel(connection, known.run):
        return False
    watches.refresh(connection, known.repo, known.head)
    return True


def _cancelled(connection: Connection, run: int) -> bool:
    return bool(connection.execute("SELECT FROM runs WHERE id = %s AND stage = 'cancelled'", [run]).rowcount)


def _ask_for_approval(connection: Connection, known: Known) -> None:
    """It gets no comment of its own, since nobody knows yet whether it touches a kernel."""
    command = f"/vkfarm run {known.head}"
    body = (
        f"{MARKER} waiting -->\n### ⏳ Waiting for approval\n\n`{known.head[:7]}` has not been run. "
        f"Someone with write permission can approve this commit with a comment:\n\n```text\n{command}\n```"
    )
    check = CheckPost(
        standing=CheckState.PENDING, title=f"Waiting for a maintainer to comment: {command}", summary=body
    )
    outbox.wish(connection, known.repo, "check", known.head, check)
    text = TextPost(number=known.number, body=body, may_post=False)
    outbox.wish(connection, known.repo, "comment", str(known.number), text)
