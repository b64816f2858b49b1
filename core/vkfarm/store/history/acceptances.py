"""An acceptance acknowledges what one commit changes on purpose: all of it, or the regressions that it names."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from vkfarm.errors import InputError, NotFoundError
from vkfarm.model.record import Record
from vkfarm.model.run import Priority
from vkfarm.report.model import Acceptance
from vkfarm.store import locks
from vkfarm.store.database import Connection, storable
from vkfarm.store.forge import watches
from vkfarm.store.fragments import STEPS
from vkfarm.store.history.main_branch import HISTORIC
from vkfarm.store.locks import Lock


class RegressionKey(Record):
    """This names a regression by the result that showed it."""

    run: int
    pool: str
    benchmark: str


class AcceptanceRecord(Record):
    """An acceptance as it was given, and as it was withdrawn if it was."""

    commit: str
    author: str
    reason: str
    created_at: datetime
    withdrawn_by: str | None
    withdrawn_for: str | None
    withdrawn_at: datetime | None


_SPAN = "int4range(coalesce({0}.base, {0}.head - 1), {0}.head)"
_OWN_SPAN, _CULPRIT_SPAN = _SPAN.format("regressions"), "int4range(position - 1, position)"

# A range's last commit that is one of its culprits is named for its own step, unless something is left unexplained.
_BLAMED = f"""
    SELECT run, pool, benchmark, verdict, span,
           (SELECT coalesce(range_agg({_SPAN.format("other")}), '{{}}') FROM regressions other
            WHERE (other.repo, other.benchmark, other.line)
                = (regressions.repo, regressions.benchmark, regressions.line)
              AND other.result <> regressions.result AND span @> {_SPAN.format("other")}) AS others
    FROM regressions, LATERAL (
        SELECT {_CULPRIT_SPAN} AS span FROM {STEPS} AS step WHERE commit = %(commit)s AND finding = 'culprit'
        UNION SELECT {_OWN_SPAN} FROM main_commits m
        WHERE (m.repo, m.commit, m.position) = (%(repo)s, %(commit)s, regressions.head)
          AND (%(whole)s OR (SELECT bool_or(step.commit = m.commit)
                                    AND bool_and(finding = 'culprit' AND has_remainder IS NOT TRUE)
                             FROM {STEPS} AS step) IS NOT TRUE)) AS blamed
    WHERE repo = %(repo)s AND fixed IS NULL"""


def _naming(span: str) -> str:
    """Return the query for the commit that accepts a row of `regressions` by name, over this span."""
    return f"""SELECT a.commit FROM accepted_regressions a JOIN lines USING (pool)
               JOIN main_commits m USING (repo, commit)
               WHERE (a.repo, a.benchmark, a.verdict, lines.line)
                   = (regressions.repo, regressions.benchmark, regressions.verdict, regressions.line)
                 AND (a.span = {span} OR a.span @> {span} AND NOT a.others && {span})
               ORDER BY a.created_at DESC LIMIT 1"""


def _reaches(base: str, head: str) -> str:
    """Return whether `a`, the acceptance of a whole commit, holds for a comparison between these positions.

    It covers earlier commits only as far back as the commit had been compared when it was given. A run that
    the farm posted by itself counts only once it has answered, as nobody expects it.
    """
    return f"""(coalesce({base} >= {head} - 1, true) OR EXISTS (
                   SELECT FROM runs seen JOIN main_commits m ON (m.repo, m.commit) = (seen.repo, seen.base)
                   WHERE (seen.repo, seen.head) = (a.repo, a.commit) AND seen.created_at <= a.created_at
                     AND m.position <= {base} AND (seen.priority <> {Priority.BACKGROUND:d} OR EXISTS (
                         SELECT FROM jobs WHERE jobs.run = seen.id AND finished_at <= a.created_at))))"""


def _whole(commit: str, condition: str = "true") -> str:
    """Return the query for the acceptance of a commit, or of a parent that it merges."""
    return f"""SELECT a.commit FROM commits JOIN acceptances a ON a.commit = ANY(hash || parents[2:])
               WHERE hash = {commit} AND a.repo = regressions.repo AND {condition} LIMIT 1"""


_OWN_HEAD = "(SELECT head FROM runs WHERE id = regressions.run)"

OF_STEP = f"""coalesce(({_naming("int4range(step.position - 1, step.position)")}), ({_whole("step.commit")}))"""
"""This is the commit whose acceptance covers a `step` of the bisection of a row of `regressions`."""

# A squash or a rebase has another hash, but the same two plans. A range is accepted when all its culprits are.
_APPLY = f"""
    WITH found AS (
        SELECT result, coalesce(
            ({_naming(_OWN_SPAN)}),
            ({_whole(_OWN_HEAD, _reaches("regressions.base", "regressions.head"))}),
            (SELECT a.commit FROM results ours
             JOIN results theirs ON (theirs.pool, theirs.head_plan, theirs.benchmark, theirs.verdict)
                                  = (ours.pool, ours.head_plan, ours.benchmark, ours.verdict)
             JOIN runs ON runs.id = theirs.run
             JOIN acceptances a ON (a.repo, a.commit) = (regressions.repo, runs.head)
             WHERE ours.id = result AND theirs.job IS NOT NULL AND theirs.base_plan IS NOT DISTINCT FROM ours.base_plan
               AND NOT EXISTS (SELECT FROM main_commits m WHERE (m.repo, m.commit) = (a.repo, a.commit))
             LIMIT 1),
            (SELECT min(accepted) FROM (
                 SELECT CASE WHEN finding = 'culprit' AND has_remainder IS NOT TRUE THEN {OF_STEP} END AS accepted
                 FROM {STEPS} AS step) AS culprits
             HAVING count(accepted) = count(*))) AS commit
        FROM regressions WHERE fixed IS NULL OR coalesce(benchmark = ANY(%(benchmarks)s::text[]), true))
    UPDATE regressions SET accepted_in = commit FROM found
    WHERE found.result = regressions.result AND accepted_in IS DISTINCT FROM commit
    RETURNING repo, {_OWN_HEAD} AS commit"""

COVERING = """(
    SELECT author, reason FROM (
        SELECT 1 AS rank, author, reason, created_at FROM accepted_regressions a JOIN lines USING (pool)
        WHERE (a.repo, a.benchmark, a.commit, lines.line)
            = (regressions.repo, regressions.benchmark, regressions.accepted_in, regressions.line)
        UNION ALL SELECT 2, author, reason, created_at FROM acceptances a
        WHERE (a.repo, a.commit) = (regressions.repo, regressions.accepted_in)) AS given
    ORDER BY rank, created_at DESC LIMIT 1)"""
"""This subquery gives the author and the reason of the acceptance that covers a row of `regressions`."""

# A result has no regression of its own once a rerun or narrower runs account for it. It is then accepted if those are.
_ACCOUNTED_FOR = f"""
    SELECT pool, benchmark, verdict, author, reason FROM (
        SELECT ours.pool, ours.benchmark, ours.verdict, author, reason,
               bool_and(author IS NOT NULL) OVER (PARTITION BY ours.id) AS is_covered
        FROM regressions JOIN lines USING (line)
        CROSS JOIN LATERAL (SELECT id, pool, benchmark, verdict FROM results
                            WHERE (run, pool, benchmark, verdict)
                                = (runs.id, lines.pool, regressions.benchmark, regressions.verdict) OFFSET 0) AS ours
        LEFT JOIN LATERAL {COVERING} AS covering ON true
        WHERE regressions.repo = runs.repo AND state IN ('open', 'accepted', 'fixed') AND {HISTORIC}
          AND regressions.head > ends.base AND regressions.head <= ends.head
          AND NOT EXISTS (SELECT FROM untraced WHERE (run, pool) = (runs.id, ours.pool))) AS within
    WHERE is_covered"""

OF_RUN = f"""(
    SELECT coalesce(
        (SELECT jsonb_build_object('author', a.author, 'reason', a.reason) FROM acceptances a
         WHERE (a.repo, a.commit) = (runs.repo, runs.head) AND kind = 'compare'
           AND {_reaches("ends.base", "ends.head")}),
        (SELECT jsonb_build_object(
                    'author', string_agg(DISTINCT author, ', '), 'reason', string_agg(DISTINCT reason, '; '),
                    'covers', jsonb_agg(DISTINCT ARRAY[pool, benchmark, verdict]))
         FROM (SELECT pool, benchmark, verdict, author, reason FROM regressions, LATERAL {COVERING} AS covering
               WHERE regressions.run = runs.id AND accepted_in IS NOT NULL
               UNION ALL SELECT pool, benchmark, verdict, author, reason FROM accepted_regressions a
               WHERE (a.repo, a.commit, lower(span)) = (runs.repo, runs.head, ends.base) AND kind = 'compare'
               UNION ALL {_ACCOUNTED_FOR}) AS covered
         HAVING count(*) > 0))
    FROM (SELECT (SELECT position FROM main_commits WHERE (repo, commit) = (runs.repo, runs.base)) AS base,
                 (SELECT position FROM main_commits WHERE (repo, commit) = (runs.repo, runs.head)) AS head
          OFFSET 0) AS ends)"""
"""This is a run's acceptance: its commit's, or those of its regressions, which also hold for a rerun."""


def add(connection: Connection, repo: str, commit: str, acceptance: Acceptance) -> None:
    """Accept all that the commit has, in place of any such acceptance, and have its runs reported again."""
    connection.execute(
        """INSERT INTO acceptances (repo, commit, author, reason) VALUES (%s, %s, %s, %s) ON CONFLICT (repo, commit)
           DO UPDATE SET author = excluded.author, reason = excluded.reason, created_at = now()""",
        [repo, commit, storable(acceptance.author), storable(acceptance.reason)],
    )
    watches.refresh(connection, repo, commit)


def add_regressions(
    connection: Connection, repo: str, commit: str, acceptance: Acceptance, named: Sequence[RegressionKey] | None
) -> None:
    """Accept the named regressions, or else all that are blamed on the commit now, wherever they later move."""
    locks.acquire(connection, Lock.HISTORY)
    names: dict[str, object] = {"repo": repo, "commit": commit, "whole": named is None}
    blamed = [
        (RegressionKey(run=row["run"], pool=row["pool"], benchmark=row["benchmark"]), row)
        for row in connection.execute(_BLAMED, names)
    ]
    known = {key for key, _ in blamed}
    wanted = known if named is None else set(named)
    for key in wanted - known:
        raise InputError(f"nothing was accepted: {key.benchmark} in run {key.run} is not now blamed on {commit[:7]}")
    names |= {"author": storable(acceptance.author), "reason": storable(acceptance.reason)}
    connection.cursor().executemany(
        """INSERT INTO accepted_regressions VALUES (%(repo)s, %(commit)s, %(pool)s, %(benchmark)s, %(verdict)s,
               %(span)s, %(others)s, %(author)s, %(reason)s)
           ON CONFLICT (repo, benchmark, commit, pool, verdict, span)
           DO UPDATE SET author = excluded.author, reason = excluded.reason, created_at = now()""",
        [names | row for key, row in blamed if key in wanted],
    )
    apply(connection)
    watches.refresh(connection, repo, commit)


def withdraw(connection: Connection, repo: str, commit: str, author: str, reason: str) -> None:
    """Take back all the commit's acceptances, and keep what they said, with who withdrew them."""
    locks.acquire(connection, Lock.HISTORY)
    withdrawn = connection.execute(
        """WITH whole AS (DELETE FROM acceptances WHERE repo = %(repo)s AND commit = %(commit)s
                          RETURNING author, reason, created_at),
                named AS (DELETE FROM accepted_regressions WHERE repo = %(repo)s AND commit = %(commit)s
                          RETURNING author, reason, created_at)
           INSERT INTO withdrawals SELECT %(repo)s, %(commit)s, *, %(author)s, %(reason)s
           FROM (SELECT * FROM whole UNION SELECT * FROM named) AS given""",
        {"repo": repo, "commit": commit, "author": storable(author), "reason": storable(reason)},
    )
    if not withdrawn.rowcount:
        raise NotFoundError(f"commit {commit[:7]} has no acceptance in {repo}")
    apply(connection)
    watches.refresh(connection, repo, commit)


def apply(connection: Connection, benchmarks: Sequence[str] | None = None) -> None:
    """Link each regression to the acceptance that covers it, if any. `benchmarks` limits this for the fixed ones."""
    changed = connection.execute(_APPLY, {"benchmarks": benchmarks}, prepare=False)
    for repo, commit in sorted({(row["repo"], row["commit"]) for row in changed if benchmarks is None}):
        watches.refresh(connection, repo, commit)


def records(
    connection: Connection, repo: str, most: int | None, commits: Iterable[str] | None = None
) -> list[AcceptanceRecord]:
    """Return the acceptances that were given or withdrawn last, of these commits or of all."""
    rows = connection.execute(
        """SELECT commit, author, reason, created_at, withdrawn_by, withdrawn_for, withdrawn_at FROM (
               SELECT repo, commit, accepted_by AS author, accepted_for AS reason, accepted_at AS created_at,
                      author AS withdrawn_by, reason AS withdrawn_for, created_at AS withdrawn_at FROM withdrawals
               UNION SELECT repo, commit, author, reason, created_at, NULL, NULL, NULL FROM acceptances
               UNION SELECT repo, commit, author, reason, created_at, NULL, NULL, NULL FROM accepted_regressions
           ) AS given
           WHERE repo = %(repo)s AND coalesce(commit = ANY(%(commits)s::text[]), true)
           ORDER BY coalesce(withdrawn_at, created_at) DESC LIMIT %(most)s""",
        {"repo": repo, "most": most, "commits": None if commits is None else list(commits)},
    )
    return [AcceptanceRecord(**row) for row in rows]
