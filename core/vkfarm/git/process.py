"""Every git process is started here, so that all of them get the same environment."""

import os
import re
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from vkfarm.errors import InputError, UnavailableError

TIME_LIMIT = 600
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE")
"""A git hook sets these variables, which would lead git away from the folder that it is given."""


class GitError(InputError):
    """git refused a command. The message is git's own."""


def start_git(
    folder: Path,
    *arguments: str,
    stdin: IO[bytes] | int = subprocess.PIPE,
    stderr: int = subprocess.DEVNULL,
    environment: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Start git with its output on a pipe. It never prompts, and its messages are in English."""
    inherited = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    try:
        return subprocess.Popen(
            ["git", "-C", str(folder), *arguments],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(environment or {})},
        )
    except FileNotFoundError:
        raise UnavailableError("git is not installed") from None
    except OSError as error:
        raise UnavailableError(f"cannot run git: {error.strerror}") from None


def run_git(folder: Path, *arguments: str, stdin: bytes = b"", environment: Mapping[str, str] | None = None) -> str:
    """Run git within the time limit, and return its output without the final line break."""
    with start_git(folder, *arguments, stderr=subprocess.PIPE, environment=environment) as git:
        try:
            output, errors = git.communicate(stdin, TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"git {_subcommand(arguments)} took more than {TIME_LIMIT} s") from None
        finally:
            git.kill()
    if git.returncode:
        raise GitError(errors.decode(errors="replace").strip())
    return output.decode(errors="replace").removesuffix("\n")


def watch_git(
    folder: Path, *arguments: str, progress: Callable[[str], None], environment: Mapping[str, str] | None = None
) -> None:
    """Run git for as long as it reports progress, and pass each report on. The time limit applies to its silence."""
    errors = b""
    with start_git(
        folder, *arguments, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, environment=environment
    ) as git:
        assert git.stderr
        try:
            while select.select([git.stderr], [], [], TIME_LIMIT)[0]:
                if not (piece := os.read(git.stderr.fileno(), 1 << 16)):
                    git.wait()
                    break
                errors = errors[-(1 << 16) :] + piece
                # git ends a report that the next one will overwrite with a carriage return.
                for report in re.findall(rb"(?:^|(?<=[\r\n]))([^\r\n]+)\r", errors[-len(piece) - 200 :])[-1:]:
                    progress(report.decode(errors="replace").strip())
            else:
                raise UnavailableError(f"git {_subcommand(arguments)} made no progress for {TIME_LIMIT} s")
        finally:
            if git.returncode is None:
                _kill_with_helpers(git.pid)
    if git.returncode:
        raise GitError("\n".join(errors.decode(errors="replace").strip().splitlines()[-20:]))


def _kill_with_helpers(pid: int) -> None:
    import psutil

    git = psutil.Process(pid)
    for process in (*git.children(recursive=True), git):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _subcommand(arguments: tuple[str, ...]) -> str:
    return next(word for word in arguments if not word.startswith("-") and "=" not in word)


@contextmanager
def stream_git(
    folder: Path, *arguments: str, stdin: bytes = b"", environment: Mapping[str, str] | None = None
) -> Iterator[IO[bytes]]:
    """Yield git's output as a stream of bytes, for output that is binary or too large to hold."""
    with tempfile.TemporaryFile() as input_file:
        input_file.write(stdin)
        input_file.seek(0)
        with start_git(folder, *arguments, stdin=input_file, environment=environment) as git:
            assert git.stdout
            yield git.stdout
    if git.returncode:
        raise UnavailableError(f"git {arguments[0]} cannot read the repository at {folder}")
