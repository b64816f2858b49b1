"""This module lists the kernels under test, and splits their mutants and rewrites into two parts."""

import random
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path

import tomli_w

from benchmarks.mutation.mutators import RACES, mutations
from vkfarm.git.tree import File

HERE = Path(__file__).parent
OWN, HELD_OUT, SHIPPED = HERE / "kernels", HERE / "held_out", HERE.parents[1] / "kernels"
MANIFEST = "vkfarm.toml"
PARTS = ("development", "held-out")
SPLIT_SEED = 1
DRAW_SEEDS = {"development": 2, "held-out": 3}
REWRITE = "rewrite"


@dataclass(frozen=True)
class Subject:
    name: str
    folder: Path
    shaders: tuple[str, ...]
    benchmarks: str
    """This selects the subject's benchmarks, as `--only` does."""
    precision: str = "f32"
    """This names the oracle's allowance for rounding."""

    @cached_property
    def files(self) -> dict[str, str]:
        """Return the folder's texts. A shipped kernel keeps only its small cases, on a GPU too."""
        files = {path.name: path.read_text() for path in self.folder.iterdir() if path.is_file()}
        if self.folder == SHIPPED:
            name = self.benchmarks.partition("/")[0]
            kernel = tomllib.loads(files[MANIFEST])["kernels"][name]
            kernel["cases"] = kernel.pop("software_cases")
            files[MANIFEST] = tomli_w.dumps({"kernels": {name: kernel}})
        return files


def _own(name: str, precision: str = "f32", folder: Path = OWN) -> Subject:
    return Subject(name, folder, (f"{name}.comp",), name, precision)


SUBJECTS = (
    *map(_own, ("softmax", "scores", "attention", "reduce", "scan", "topk", "qmatvec", "histogram")),
    _own("rmsnorm", "f16 storage"),
    _own("half_matvec", "f16 arithmetic"),
    _own("quantise", "quantised"),
    Subject("matmul", SHIPPED, ("matmul.comp", "matmul_operands.glsl"), "matmul/packed"),
    Subject("split_k", SHIPPED, ("matmul.comp", "matmul_operands.glsl"), "matmul/split_k"),
    Subject("conv2d", SHIPPED, ("conv2d.comp", "conv2d_problem.glsl"), "conv2d/clamp"),
    Subject("vmt", SHIPPED, ("vmt.comp",), "vmt/shared_vector"),
    Subject("stream", SHIPPED, ("stream.comp",), "stream"),
    *(_own(name, folder=HELD_OUT) for name in ("layernorm", "segments", "cross_entropy")),
    _own("rope", "f16 storage", HELD_OUT),
)


@dataclass(frozen=True)
class MemoryTree:
    files: Mapping[str, str]

    def read(self, path: str, limit: int) -> File | None:
        return File(path, self.files[path].encode()) if path in self.files else None


@dataclass(frozen=True)
class Candidate:
    """A candidate is a mutant or a rewrite: a head whose base is the subject."""

    subject: Subject
    kind: str
    description: str
    edited: Mapping[str, str] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.subject.name} [{self.kind}] {self.description}"

    @property
    def part(self) -> str:
        """Return the part that has it. A subject that was held out has nothing in the other part."""
        return PARTS[self.subject.folder == HELD_OUT or random.Random(f"{SPLIT_SEED} {self}").random() < 0.5]


def mutants(subject: Subject, part: str, count: int) -> list[Candidate]:
    """Return all of the part's races, and `count` other mutants that are drawn from each kind in turn."""
    by_kind: dict[str, list[Candidate]] = {}
    for name in subject.shaders:
        for kind, line, changed, text in mutations(subject.files[name]):
            candidate = Candidate(subject, kind, f"{name}:{line}: {changed}", {name: text})
            if candidate.part == part:
                by_kind.setdefault(kind, []).append(candidate)
    count *= 2 if subject.folder == HELD_OUT else 1  # It has no share in the other part.
    races = [candidate for kind in RACES for candidate in by_kind.pop(kind, [])]
    rng = random.Random(f"{DRAW_SEEDS[part]} {subject.name}")
    shuffled = [rng.sample(alike, len(alike)) for alike in rng.sample(list(by_kind.values()), len(by_kind))]
    return [*races, *list(filter(None, chain(*zip_longest(*shuffled))))[:count]]


def rewrites(subject: Subject, part: str) -> Iterator[Candidate]:
    for name, edits in tomllib.loads((HERE / "rewrites.toml").read_text())[subject.name].items():
        shader = subject.shaders[0]
        text = subject.files[shader]
        for old, new in edits:
            if text.count(old) != 1:
                raise ValueError(f"the rewrite {subject.name}.{name} finds {old!r} {text.count(old)} times in {shader}")
            text = text.replace(old, new)
        if (candidate := Candidate(subject, REWRITE, name, {shader: text})).part == part:
            yield candidate
