"""Under bubblewrap, a command sees the system's programs, the mounts that it is given, and nothing else."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from vkfarm.errors import UnavailableError
from vkfarm.settings import Settings
from vkfarm_worker.runners.harness.settings import HarnessSettings

TASKS = 4096
"""A command may have this many processes and threads together."""
PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_FROM_ETC = ("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "vulkan", "glvnd", "drirc")
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--hostname", "sandbox", "--new-session", "--die-with-parent", "--clearenv"),
)
# When memory runs out, the kernel should end the command and not the worker.
_SHELL = 'echo 1000 2>/dev/null >/proc/self/oom_score_adj; exec /bin/sh -ec "$0"'


class SandboxError(UnavailableError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"harnesses run only in a sandbox, and this host has none that works: {cause}")


class Mount(NamedTuple):
    source: Path
    target: str
    kind: Literal["ro-bind", "bind", "dev-bind"] = "ro-bind"


@dataclass(frozen=True)
class Sandbox:
    settings: HarnessSettings
    mounts: tuple[Mount, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    folder: str = "/"
    """The command starts in this folder."""

    def adding(self, mounts: Sequence[Mount], variables: Mapping[str, str], folder: str = "") -> "Sandbox":
        return Sandbox(self.settings, (*self.mounts, *mounts), {**self.variables, **variables}, folder or self.folder)

    def with_only(self, variables: Mapping[str, str]) -> "Sandbox":
        """Return the sandbox with these variables in place of its own."""
        return replace(self, variables=variables)

    def arguments(self, command: str, status: int) -> list[str]:
        """Return bubblewrap's command line, which makes it report on the descriptor `status`."""
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError("install bubblewrap 0.8 or newer, which needs Linux")
        variables = {"PATH": PATH, "HOME": "/tmp", "LANG": "C.UTF-8", **self.variables}
        limits = {"data": self.settings.memory, "fsize": self.settings.disk, "nproc": TASKS, "core": 0}
        return [
            *(program, *_ISOLATION, "--json-status-fd", str(status), *self._filesystem(), "--chdir", self.folder),
            *(part for name, value in variables.items() for part in ("--setenv", name, value)),
            *("--", "/usr/bin/prlimit", *(f"--{name}={value}" for name, value in limits.items())),
            *("--", "/bin/sh", "-c", _SHELL, command),
        ]

    def _filesystem(self) -> Iterator[str]:
        yield from ("--proc", "/proc", "--dev", "/dev")
        for scratch in ("/tmp", "/dev/shm"):
            yield from ("--size", str(self.settings.memory // 4), "--tmpfs", scratch)
        system = [*map(Path, _SYSTEM), *(Path("/etc", name) for name in _FROM_ETC)]
        links = [path for path in system if path.is_symlink() and path.parent == Path("/")]
        for link in links:
            yield from ("--symlink", str(link.readlink()), str(link))
        sealed, private = ["/", "/dev"], self._private()
        for mount in (
            *(Mount(path, str(path)) for path in system if path not in links and path.exists()),
            *self.mounts,
        ):
            source = mount.source.resolve()
            yield from (f"--{mount.kind}", str(source), mount.target)
            within = {folder for folder in private if folder.is_relative_to(source)}
            for folder in sorted(within):
                if within.isdisjoint(folder.parents):
                    sealed.append(str(mount.target / folder.relative_to(source)))
                    yield from ("--tmpfs", sealed[-1])
        for target in sealed:
            yield from ("--remount-ro", target)

    def _private(self) -> set[Path]:
        """Return the folders that stay hidden even where they lie within one that is mounted."""
        farm = Settings.read()
        named = (farm.home, self.settings.kept, Path.home(), "/usr/local/etc", "/usr/local/var", "/usr/src")
        return {Path(folder).resolve() for folder in named if Path(folder).is_dir()}
