"""Each build is made once, while nothing on the host is measured, and is never written to again."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device
from vkfarm.model.record import digest
from vkfarm.sources.harness.task import HarnessSide, HarnessTask
from vkfarm.util.units import GIB, in_units
from vkfarm_worker.devices.locks import host_lock
from vkfarm_worker.processes.launching import Tick
from vkfarm_worker.runners.harness import disk
from vkfarm_worker.runners.harness.execution import CommandOutcome, execute
from vkfarm_worker.runners.harness.sandbox import PATH, Mount, Sandbox

FOLDER = "/build"
"""Both sides have the same path, so that neither the compiler cache nor the programs can tell them apart by it."""
DRIVER_CACHE = "driver-cache"
_TOOLCHAIN = ("/usr/bin", "/usr/local/bin", "/usr/include", "/etc/ld.so.cache")

Fetch = Callable[[str], bytes]


@dataclass(frozen=True)
class Builder:
    task: HarnessTask
    sandbox: Sandbox
    """This sandbox has the harness's data and variables, but not the device."""
    fetch: Fetch
    tick: Tick
    """It is called only if something must be built: first before the wait for the host, and then often."""

    def build(self, device: Device, sides: Sequence[HarnessSide]) -> list[Path | CommandOutcome]:
        """Return each side's folder, or how its build failed. The folders stay for as long as `device_lock` is held."""
        root = self.sandbox.settings.kept
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folders = [root / f"build-{self._key(side)}" for side in sides]
        failures: dict[Path, CommandOutcome] = {}
        if not all(folder.exists() for folder in folders):
            self.tick()
            with host_lock(device):
                for side, folder in zip(sides, folders, strict=True):
                    # Another device's worker may have made it meanwhile.
                    if not folder.exists() and folder not in failures and (outcome := self._make(side, folder)).fault:
                        failures[folder] = outcome
                trim(root, folders, int(self.sandbox.settings.builds_gib * GIB))
        for folder in set(folders) - failures.keys():
            os.utime(folder)
        return [failures.get(folder, folder) for folder in folders]

    def _key(self, side: HarnessSide) -> str:
        """Return the build's cache key. It covers the system's tools, so that an upgrade is not blamed on a commit."""
        tools = [*map(Path, _TOOLCHAIN), *(mount.source for mount in self.sandbox.mounts)]
        dates = {str(path): path.stat().st_mtime_ns for path in tools if path.exists()}
        harness = self.task.harness
        recipe = [self.task.origin, side.archive, harness.build, harness.environment, harness.compiler_cache, dates]
        return digest(json.dumps(recipe, sort_keys=True).encode())[:32]

    def _make(self, side: HarnessSide, folder: Path) -> CommandOutcome:
        """Build a side, and move it to `folder` only when it is whole.

        A failure is not kept, since its cause may pass.
        """
        partial, settings = Path(tempfile.mkdtemp(prefix="partial-", dir=folder.parent)), self.sandbox.settings
        try:
            inside = self.sandbox.adding([Mount(partial, FOLDER, "bind")], {}, FOLDER)
            outcome = self._unpack(side, inside)
            if not outcome.fault:
                harness = self.task.harness
                outcome = execute(self._caching(inside, side), harness.build, harness.build_time_limit, self.tick)
            disk.reclaim(partial)
            if not outcome.fault and disk.size(partial) > settings.disk:
                return CommandOutcome(0, exceeded=f"{in_units(settings.disk)} of disk")
            if not outcome.fault:
                partial.rename(folder)
            elif shutil.disk_usage(partial).free < GIB // 16:
                raise UnavailableError(f"the disk of {folder.parent} (VKFARM_BUILDS) is full")
            return outcome
        finally:
            disk.remove(partial)

    def _unpack(self, side: HarnessSide, inside: Sandbox) -> CommandOutcome:
        """Unpack the source inside the sandbox, where no name or link in the archive can lead anywhere."""
        content = self.fetch(side.archive)
        if digest(content) != side.archive:
            raise UnavailableError("the source was damaged on its way to this worker")
        with tempfile.NamedTemporaryFile(prefix="partial-", dir=self.sandbox.settings.kept) as archive:
            archive.write(content)
            archive.flush()
            unpacking = inside.adding([Mount(Path(archive.name), "/source.tar.gz")], {"PATH": PATH})
            return execute(unpacking, "tar -xzf /source.tar.gz", self.task.harness.build_time_limit, self.tick)

    def _caching(self, inside: Sandbox, side: HarnessSide) -> Sandbox:
        """Add the compiler cache to the sandbox. All builds read it, but only trusted ones can write to it."""
        if not self.task.harness.compiler_cache or not shutil.which("ccache", path=PATH):
            return inside
        settings = self.sandbox.settings
        cache = settings.kept / f"ccache-{digest(self.task.origin.encode())[:32]}"
        cache.mkdir(exist_ok=True)
        disk.reclaim(cache)
        if disk.size(cache) > settings.disk:
            disk.remove(cache)
            cache.mkdir()
        os.utime(cache)
        variables = {
            "CCACHE_DIR": "/ccache",
            "CCACHE_TEMPDIR": "/tmp/ccache",
            "CCACHE_MAXSIZE": f"{settings.disk // 4096}Ki",
            **({} if side.trusted else {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1"}),
            **{f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX")},
        }
        return inside.adding([Mount(cache, "/ccache", "bind" if side.trusted else "ro-bind")], variables)


def state_folder(build: Path, device: Device) -> Path:
    """Return the folder for what outlasts one run of a build on a device. No other build can reach it."""
    folder = build.with_name(f"state-{build.name}-{device.key}")
    (folder / DRIVER_CACHE).mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def trim(root: Path, needed: Collection[Path], room: int) -> None:
    """Remove what a killed worker left, and then what was used longest ago. The caller holds `host_lock`."""
    for left in root.glob("partial-*"):
        disk.remove(left)
    kept = [*root.glob("build-*"), *root.glob("ccache-*"), *root.glob("state-*")]
    for folder in sorted(kept, key=lambda folder: (folder not in needed, -folder.stat().st_mtime)):
        room -= disk.size(folder)
        if room < 0 and folder not in needed:
            disk.remove(folder)
