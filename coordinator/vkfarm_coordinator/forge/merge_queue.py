"""A merge queue waits for the check on commits of its own. They are on branches, so a fetch finds them all."""

from collections.abc import Collection

from vkfarm.git.repository import Commit, Repository
from vkfarm.model.run import Priority, Request
from vkfarm.report.model import Report
from vkfarm.report.policy import acceptable_findings
from vkfarm.store import reports, runs
from vkfarm.store.database import Connection
from vkfarm.store.forge import merge_groups, watches
from vkfarm_coordinator.forge.interface import Forge
from vkfarm_coordinator.mirror import Mirror


def follow(connection: Connection, forge: Forge, mirror: Mirror) -> None:
    """Run each commit that has joined the queue since the last fetch, and stop those that left it unmerged."""
    repo, repository = mirror.repo.name, mirror.repository
    listing = repository.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/")
    tips = dict(line.split(" ") for line in listing.split("\n") if line)
    entries = {commit: entry for ref, commit in tips.items() if (entry := forge.queue_entry(ref))}
    known = merge_groups.queued(connection, repo)
    for commit, entry in entries.items():
        if commit not in known and (target := tips.get(f"refs/heads/{entry.target}")):
            head = repository.commit(commit)
            base = _base(repository, head, target, entries)
            request = Request(repo=repo, commit=commit, base=base and base.hash, target=entry.target)
            run = runs.create(connection, request, Priority.INTERACTIVE)
            runs.resolve(connection, run, head, base)
            watches.add(connection, run, repo, commit, entry.number)
            merge_groups.save(connection, repo, commit, entry.number, run)
    for commit in known.keys() - entries.keys():
        merge_groups.mark_left(connection, repo, commit)
        target = tips.get(f"refs/heads/{runs.request(connection, known[commit]).target}")
        if not (target and repository.has(commit) and repository.is_ancestor(commit, target)):
            runs.cancel(connection, known[commit])
            watches.refresh(connection, repo, commit)


def _base(repository: Repository, head: Commit, target: str, queued: Collection[str]) -> Commit | None:
    """Return the commit on which the queue built this one: that of the entry ahead, or else one of the target's."""
    line = repository.commits("--first-parent", head.hash, f"^{target}") or [head]
    parents = [parent for commit in line for parent in commit.parents[:1]]
    base = next((parent for parent in parents if parent in queued), parents[-1] if parents else None)
    return repository.commit(base) if base else None


def with_inherited_acceptance(connection: Connection, report: Report) -> Report:
    """Give a queued commit's report the acceptance of its pull request, if that covered all that needs one here."""
    if report.acceptance or not (report.repo and report.head and (found := acceptable_findings(report))):
        return report
    if (run := merge_groups.run_of_pull(connection, report.repo, report.head.hash)) is None:
        return report
    earlier = reports.report(connection, run)
    covered = found <= acceptable_findings(earlier)
    return report.model_copy(update={"acceptance": earlier.acceptance}) if covered else report
