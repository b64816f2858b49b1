"""A run's bundle, with the files that planning reads for any device, and as yet without builds."""

from vkfarm.errors import InputError
from vkfarm.exchange.bundle import Bundle, Revision
from vkfarm.exchange.run_file import RunFile
from vkfarm.report.headline import headline
from vkfarm.store import reports, repos, runs
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.scheduler.inputs import run_inputs


def bundle_of(context: CoordinatorContext, run: int) -> Bundle:
    with context.database.transaction() as connection:
        report = reports.report(connection, run, results=False)
        kind = RunFile.of(report).kind
        if report.head is None or report.state == "refused":
            why = headline(report) if report.source == "fleet" else "it is of a working tree"
            raise InputError(f"run {run} has no commits to plan ({why})")
        repo, request = repos.find_even_removed(connection, report.repo or ""), runs.request(connection, run)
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
        base = report.base.hash if report.base and kind == "compare" else None
        with run_inputs(connection, context.mirrors.open(repo), run, request, base, report.head.hash) as inputs:
            return bundle.with_files(inputs)
