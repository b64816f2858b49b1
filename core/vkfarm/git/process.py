"""Every git process is started here, so that all of them get the same environment."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
            raise UnavailableError(f"git {arguments[0]} took more than {TIME_LIMIT} s") from None
        finally:
            git.kill()
    if git.returncode:
        raise GitError(errors.decode(errors="replace").strip())
    return output.decode(errors="replace").removesuffix("\n")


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
