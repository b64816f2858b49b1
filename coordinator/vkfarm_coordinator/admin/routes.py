"""An operator manages runs, devices, pools and workers through these routes."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path
from pydantic import Field

from vkfarm.errors import InputError, NotFoundError
from vkfarm.model.record import Record
from vkfarm.report.document import document
from vkfarm.store import reports, results, runs
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory, workers
from vkfarm_coordinator.admin.access import AccessManager, Invitation
from vkfarm_coordinator.context import ContextDependency

router = APIRouter(prefix="/api")
RunNumber = Annotated[int, Path(gt=0, lt=2**63)]
MOST_SECONDS = 100 * 365 * 86400


class NewWorker(Record):
    name: str
    seconds: float | None = Field(default=None, gt=0, le=MOST_SECONDS)
    """Its credentials expire after this long."""


class DeviceChange(Record):
    device: str = Field(pattern=r"\S")
    """This is a device's key, its host or worker, or text from its pool's vendor, name or driver."""
    action: Literal["drain", "resume"]


class PoolChange(Record):
    pool: str = Field(pattern=r"\S")
    """This is a pool's key, or text that only one pool has in its vendor, name or driver."""
    action: Literal["require", "optional", "retire"]


class PruneRequest(Record):
    seconds: float = Field(ge=0, le=MOST_SECONDS)
    dry_run: bool = False


@router.post("/runs/{run}/cancel")
def cancel_run(run: RunNumber, context: ContextDependency) -> dict[str, Any]:
    with context.database.transaction() as connection:
        if not runs.cancel(connection, run):
            raise InputError(f"run {run} has nothing left to cancel")
        return document(reports.report(connection, run))


@router.post("/runs/{run}/retry")
def retry_run(run: RunNumber, context: ContextDependency) -> dict[str, Any]:
    with context.database.transaction() as connection:
        runs.retry(connection, run)
        report = reports.report(connection, run)
    context.wake_planner()
    context.wake_dispatcher()
    return document(report)


@router.post("/runs/{run}/hurry")
def prioritize_run(run: RunNumber, context: ContextDependency) -> dict[str, Any]:
    with context.database.transaction() as connection:
        runs.prioritize(connection, run)
        report = reports.report(connection, run)
    context.wake_dispatcher()
    return document(report)


@router.patch("/devices")
def change_devices(change: DeviceChange, context: ContextDependency) -> list[inventory.DeviceStatus]:
    with context.database.transaction() as connection:
        known = inventory.devices(connection)
        keys = [device.key for device in known if change.device in (device.key, device.host, device.worker)]
        keys = keys or [device.key for device in known if device.pool.matches(change.device)]
        if not keys:
            raise NotFoundError(f"no device matches {change.device!r}: see `vkfarm device list`")
        (inventory.drain if change.action == "drain" else inventory.resume)(connection, keys)
        return [device for device in inventory.devices(connection) if device.key in keys]


@router.patch("/pools")
def change_pool(change: PoolChange, context: ContextDependency) -> list[inventory.DeviceStatus]:
    with context.database.transaction() as connection:
        key = _one_pool(connection, change.pool)
        if change.action == "retire":
            inventory.retire(connection, [key])
        else:
            inventory.require(connection, [key], change.action == "require")
        return [device for device in inventory.devices(connection) if device.pool.key == key]


@router.post("/prune")
def prune(pruning: PruneRequest, context: ContextDependency) -> dict[str, int]:
    with context.database.transaction() as connection:
        return {
            "set_ups": results.prune_samples(connection, timedelta(seconds=pruning.seconds), dry_run=pruning.dry_run)
        }


def workers_router(access: AccessManager) -> APIRouter:
    routes = APIRouter(prefix="/api/workers")

    @routes.post("", status_code=201)
    def add(worker: NewWorker) -> Invitation:
        return access.invite(worker.name, timedelta(seconds=worker.seconds) if worker.seconds else None)

    @routes.get("")
    def listing(context: ContextDependency) -> list[workers.WorkerCredentials]:
        with context.database.transaction() as connection:
            return workers.listing(connection)

    @routes.delete("/{name}")
    def revoke(name: str, context: ContextDependency) -> dict[str, str]:
        access.revoke(name)
        context.wake_dispatcher()
        return {"revoked": name}

    return routes


def _one_pool(connection: Connection, text: str) -> str:
    found = {device.pool.key: device.pool for device in inventory.devices(connection) if device.pool.matches(text)}
    if not found:
        raise NotFoundError(f"no pool matches {text!r}: see `vkfarm device list`")
    if len(found) > 1:
        choices = "; ".join(f"{key} ({pool.label}, {pool.driver})" for key, pool in found.items())
        raise InputError(f"{text!r} matches several pools, so give the key of one: {choices}")
    return next(iter(found))
