"""These routes import and export run files and bundles."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.exchange.run_file import RunFile
from vkfarm.model.run import ExternalOrigin
from vkfarm.model.run import Request as RunRequest
from vkfarm.report.headline import headline
from vkfarm.store import reports, repos
from vkfarm.store.fleet import inventory
from vkfarm_coordinator import merging
from vkfarm_coordinator.context import ContextDependency
from vkfarm_coordinator.exchange.bundles import bundle_of
from vkfarm_coordinator.exchange.importing import import_file

router = APIRouter(prefix="/api")


async def _body(request: Request) -> bytes:
    return await request.body()


@router.post("/imports")
def post_import(
    body: Annotated[bytes, Depends(_body)],
    context: ContextDependency,
    repo: str | None = None,
    run: int | None = None,
    source: ExternalOrigin = "imported",
) -> merging.MergedImport:
    return import_file(context, RunFile.unseal(body), repo, source, run)


@router.get("/runs/{run}/file")
def get_file(run: int, context: ContextDependency, device: Annotated[list[str] | None, Query()] = None) -> Response:
    with context.database.transaction() as connection:
        report = reports.with_samples(connection, run)
    file = RunFile.of(report)
    pools = tuple(pool for pool in file.pools if not device or any(map(pool.pool.matches, device)))
    if file.pools and not pools:
        raise InputError(f"no device matches: run {run} has {'; '.join(report.labels())}")
    if not any(pool.results for pool in pools):
        raise InputError(f"run {run} has no results to export ({headline(report)})")
    sealed = file.model_copy(update={"pools": pools}).seal()
    if len(sealed) > envelope.LARGEST:
        raise InputError(f"the file would pass the limit of {envelope.LARGEST // 2**20} MiB: export by --device")
    return Response(sealed, media_type="application/json")


@router.get("/runs/{run}/sources")
def get_sources(run: int, context: ContextDependency) -> dict[str, Any]:
    """Answer with a bundle that has no builds yet, and the pools worth building for. A request never compiles."""
    bundle = bundle_of(context, run)
    with context.database.transaction() as connection:
        pools = [pool for pool, _ in inventory.active_pools(connection)]
    return {"bundle": bundle.model_dump(mode="json"), "pools": pools}


@router.get("/sides")
def get_sides(
    context: ContextDependency, commit: str, base: str | None = None, repo: str | None = None
) -> dict[str, Any]:
    """Answer with the commits that a run of this request would compare."""
    with context.database.transaction() as connection:
        found = repos.find(connection, repo)
    old, new = context.mirrors.open(found).sides(RunRequest(commit=commit, base=base))
    return {"repo": found.name, "base": old, "head": new}
