"""These tests run the commands of the tutorial and of the README, in order, as a reader would.

The tutorial's test leaves what each command printed in its folder's `transcript.json`, from which to renew the page.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.fixtures.farm import eventually
from tests.fixtures.history import IDENTITY, STARTER, History
from tests.forge.stand_in import TOKEN, GitHub

ROOT = Path(__file__).parents[2]
README, TUTORIAL = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/tutorial.md"))
FIRST_DEVICE, SECOND_DEVICE = " --device '256 bits'", " --device '128 bits'"


@dataclass(frozen=True)
class Step:
    command: str
    status: int
    shown: str


def tutorial_steps():
    for block in re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL):
        for entry in re.split(r"(?m)^\$ ", block)[1:]:
            line, _, shown = entry.partition("\n")
            command, _, status = line.partition("# exits with ")
            yield Step(command.strip(), int(status or 0), shown)


def readme_commands():
    blocks = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL))
    return [line.partition("#")[0].strip() for line in blocks.splitlines()]


def opening(text, lines=1):
    """Return the first lines without their numbers, hashes, paths and join token, which differ from run to run."""
    start = "\n".join(text.strip().splitlines()[:lines])
    return re.sub(r"\b[0-9a-f]{7,}\b|(?<=JOIN=)\S+|(?<= )\S*/\S+|\d+", "#", start).split()


class Reader:
    """A reader has a shell, and further terminals for the commands that keep running."""

    def __init__(self, folder, terminals):
        self.folder, self.logs, self.terminals = folder, folder, terminals
        self.variables = os.environ | IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull, "VKFARM_SWIFTSHADER": ""}
        self.variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables["VKFARM_HOME"] = str(folder / "farm")

    def run(self, command, status=0):
        if re.match(r"vkfarm (compare|replay|record)", command):
            command = re.sub(r"(?= -- )|$", FIRST_DEVICE, command, count=1)
        done = subprocess.run(command, shell=True, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        assert done.returncode == status, done
        return done.stdout

    def start(self, command, **variables):
        """Start the command, and return a function that reads its standard output."""
        words = shlex.split(command)
        while "=" in words[0]:
            variables.update([words.pop(0).split("=", 1)])
        log = self.logs / f"{words[1]}.log"
        with log.open("w") as output:
            process = self.terminals.enter_context(
                subprocess.Popen(words, cwd=self.logs, env=self.variables | variables, stdout=output)
            )
        self.terminals.callback(process.terminate)

        def printed():
            assert process.poll() is None, command
            return log.read_text()

        return printed


@pytest.fixture
def reader(tmp_path):
    with ExitStack() as terminals:
        yield Reader(tmp_path, terminals)


class Walk:
    """A walk takes the tutorial's steps, and stands in for GitHub and the second machine."""

    def __init__(self, reader):
        self.reader, self.github, self.printed = reader, None, []

    def take(self, step):
        reader, command = self.reader, step.command.replace("/path/to/vkfarm", shlex.quote(str(ROOT)))
        match command.split():
            case ["pip", "install", _, "wgpu"]:
                return ""  # `make test` has installed both.
            case ["cd", folder]:
                reader.folder /= folder
                return ""
            case [_, "vkfarm", "up", *_]:
                return self.start_farm(command)
            case [_, "vkfarm", "worker"]:
                joining = re.search(r"VKFARM_JOIN=\S+ vkfarm worker", self.printed[-1][1])[0]
                reader.start(joining + SECOND_DEVICE, VKFARM_HOME=str(reader.logs / "second"))
                eventually(lambda: reader.run("vkfarm device list").count("online") == 2)
                return ""
            case ["gh", "pr", "create", "--head", branch, *_]:
                head = self.github.history.git("rev-parse", branch)
                self.github.history.git("update-ref", "refs/pull/1/head", head)
                self.github.push(1, head)
                return ""
        if self.github:
            command = command.replace("https://github.com/YOU/kernels.git", self.github.git_url)
        return reader.run(command, step.status)

    def start_farm(self, command):
        self.github = GitHub(History(self.reader.folder))
        self.reader.terminals.callback(self.github.close)
        command = command.replace("YOUR_TOKEN", TOKEN).replace("THIS_HOST", "127.0.0.1")
        printed = self.reader.start(
            f"{command} --port 0 --dashboard-port 0{FIRST_DEVICE}",
            VKFARM_GITHUB_API_URL=self.github.api_url,
            VKFARM_GITHUB_POLL_SECONDS="1",
        )
        eventually(lambda: "Ctrl-C stops it" in printed())
        return printed()


def test_the_tutorial_leads_from_an_empty_folder_to_a_comment(reader, tmp_path):
    walk, steps = Walk(reader), list(tutorial_steps())
    try:
        for step in steps:
            walk.printed.append((step.command, walk.take(step)))
        github = walk.github
        comment = eventually(lambda: next((body for body in github.said() if body.count("**2 slower**") == 2), None))
        walk.printed.append(("comment", comment))
    finally:
        (tmp_path / "transcript.json").write_text(json.dumps(walk.printed))
    eventually(lambda: (github.status(github.pulls[1]["head"]["sha"]) or [""])[0] == "failure")
    for step, (_, printed) in zip(steps, walk.printed, strict=False):
        lines = 2 if step.status else 1  # A report's headline is its second line.
        assert opening(printed, lines) == opening(step.shown, lines), step.command
    assert opening(comment.split("### ")[1]) == opening(TUTORIAL.split("> ### ")[1])


def test_the_readme_shows_three_ways_in(reader, tmp_path):
    History(tmp_path).commit({"gemm.comp": STARTER["gemm.comp"]})
    for side, size, paste in (("base", 64, "before.txt"), ("head", 1, "after.txt")):
        program = tmp_path / side / "app"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\nexec python {shlex.quote(str(ROOT / 'docs/examples/saxpy.py'))} {size}\n")
        program.chmod(0o755)
        (tmp_path / paste).write_text(f"| Test | time (ms) |\n| --- | --- |\n| blur | {64 / size} |\n")
    answers = {"replay": "slower", "compare": "wrong", "import": "slower"}
    for command in readme_commands():
        if command.startswith("make "):
            continue
        name = command.split()[1]
        answer = answers.pop(name, "")
        printed = reader.run(command, status=1 if answer else 0)
        assert not answer or f"{answer} on " in printed
        if name == "init":
            assert "FILL IN" in (tmp_path / "vkfarm.toml").read_text()
            (tmp_path / "vkfarm.toml").write_text(STARTER["vkfarm.toml"])
            (tmp_path / "gemm.comp").write_text(STARTER["gemm.comp"].replace("= sum;", "= -sum;"))
    assert not answers


def test_the_other_commands_are_those_that_ci_and_the_demos_test_run():
    """`make test` installs the package, and tests/cli/test_demo.py runs `vkfarm demo`."""
    assert [command for command in readme_commands() if not command.startswith("vkfarm ")] == ["make demo", "make test"]
    makefile = (ROOT / "Makefile").read_text()
    assert re.search(r"(?m)^demo: .*\n\t\$\(BIN\)/vkfarm demo ", makefile)
    assert re.search(r"(?m)^test: \.venv/installed-dev$", makefile) and "--editable '.[dev]'" in makefile
    assert re.search(r"(?m)^make test\b", (ROOT / ".ci/run").read_text())
