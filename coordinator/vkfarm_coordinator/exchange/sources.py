"""The files that planning a run reads, for any device."""

from contextlib import ExitStack

from vkfarm.errors import InputError
from vkfarm.exchange.bundle import Bundle, Copier, Replayer, Revision
from vkfarm.exchange.run_file import RunFile
from vkfarm.git.tree import GitTree
from vkfarm.model.run import Request
from vkfarm.report.headline import headline
from vkfarm.store import reports, repos
from vkfarm_coordinator.context import CoordinatorContext


def sources_of(context: CoordinatorContext, run: int) -> Bundle:
    with context.database.transaction() as connection:
        report = reports.report(connection, run, results=False)
        kind = RunFile.of(report).kind
        if report.head is None or report.state == "refused":
            why = headline(report) if report.source == "fleet" else "it is of a working tree"
            raise InputError(f"run {run} has no commits to plan ({why})")
        repo = repos.find(connection, report.repo)
        (row,) = connection.execute("SELECT request FROM runs WHERE id = %s", [run])
    request = Request.model_validate(row["request"])
    mirror = context.mirrors.open(repo)
    if not all(mirror.repository.has(each.hash) for each in (report.base, report.head) if each):
        mirror.sides(request)
    bundle = Bundle(
        kind=kind,
        repo=repo.name,
        run=run,
        head=Revision(commit=report.head),
        base=Revision(commit=report.base) if report.base else None,
        suite=repo.suite,
        manifest=repo.manifest,
        selection=request.selection.model_copy(update={"devices": ()}),
        uncovered=report.uncovered,
    )
    with ExitStack() as stack:
        sides = {name: side for name, side in (("base", bundle.base), ("head", bundle.head)) if side}
        trees = {
            name: Copier(stack.enter_context(GitTree(mirror.repository.path, side.commit.hash)))
            for name, side in sides.items()
        }
        # With no pool, planning builds nothing, and reads all that any variant might.
        bundle.prepare([], Replayer(bundle), (trees.get("base"), trees["head"]))
    return bundle.model_copy(
        update={name: Revision(commit=side.commit, files=trees[name].files) for name, side in sides.items()}
    )
