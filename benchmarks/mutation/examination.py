"""This module takes candidates through the oracle and then through vkfarm, each in its own process."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.mutation import product
from benchmarks.mutation.candidates import REWRITE, Candidate
from benchmarks.mutation.dispatcher import ArenaDevice
from benchmarks.mutation.mutators import RACES
from benchmarks.mutation.oracle import Oracle
from vkfarm.model.device import Device
from vkfarm.model.job import EngineName
from vkfarm.model.result import Verdict
from vkfarm.model.run import ExitStatus
from vkfarm.planning.prepare import RunPlan
from vkfarm_worker.devices.environment import measuring_environment

TIME_LIMIT = 60.0
RACE_RUNS = 16
"""The oracle runs a barrier or atomic mutant this many times on each set of inputs, and any other once."""

Service = Callable[[Device], AbstractContextManager[Callable[..., Any]]]


@dataclass
class Examination:
    candidate: Candidate
    difference: str = ""
    """This is what the oracle found, if anything."""
    set_aside: str = ""
    """This says why the oracle has no opinion."""
    answers: dict[str, product.ProductAnswer] = field(default_factory=dict)

    @property
    def is_true_mutant(self) -> bool:
        return bool(self.difference) and self.candidate.kind != REWRITE

    def is_misjudged(self, engine: str) -> bool:
        """Return whether a true mutant exits with 0, or a right rewrite with anything else."""
        if engine not in self.answers:
            return False
        passes = self.answers[engine].status is ExitStatus.PASSED
        return not passes if self.candidate.kind == REWRITE else self.is_true_mutant and passes


class Examiner:
    def __init__(self, device: Device, engines: Sequence[EngineName]) -> None:
        self._device, self._engines = device, engines
        self._oracle, self._product = _Isolated(_oracle_service, device), _Isolated(_product_service, device)

    def close(self) -> None:
        self._oracle.stop()
        self._product.stop()

    def examine(self, candidate: Candidate) -> Examination:
        plan = product.planned(candidate, self._device)
        work = plan.work[self._device.pool.key]
        finding = Examination(candidate)
        if any(result.verdict.cannot_run for result in work.results):
            finding.set_aside = "does not build"
        else:
            pairs = [measurement.plans for measurement in work.measurements]
            runs = RACE_RUNS if candidate.kind in RACES else 1
            try:
                finding.difference = self._oracle.ask(candidate.subject.precision, pairs, plan.modules, runs)
            except ChildProcessError:
                finding.set_aside = "crashes or hangs in the oracle"
        if candidate.kind == REWRITE and (fault := finding.difference or finding.set_aside):
            raise ValueError(f"{candidate} is no right rewrite: it {fault}")
        if finding.difference or candidate.kind in (REWRITE, *RACES):
            for engine in self._engines:
                answer = self._answer(plan, engine)
                if engine != "kp" or answer.verdict is not Verdict.UNSUPPORTED:  # By default, `vulkan` takes those.
                    finding.answers[engine] = answer
        return finding

    def _answer(self, plan: RunPlan, engine: EngineName) -> product.ProductAnswer:
        try:
            return self._product.ask(plan, engine)
        except ChildProcessError:  # What a crash or a hang means is for the real child and its supervisor to say.
            return product.answer(plan, self._device, engine)


@contextmanager
def _oracle_service(device: Device) -> Iterator[Callable[..., str]]:
    oracle = Oracle(ArenaDevice(device.index))

    def difference(precision: str, pairs: Sequence[Any], modules: dict[str, bytes], runs: int) -> str:
        return next(filter(None, (oracle.difference(*pair, modules, precision, runs) for pair in pairs)), "")

    yield difference


@contextmanager
def _product_service(device: Device) -> Iterator[Callable[..., product.ProductAnswer]]:
    with product.resident_child(device):
        yield lambda plan, engine: product.answer(plan, device, engine)


class _Isolated:
    """This keeps a service in a process that a mutant may crash or hang. A failure must recur in a fresh one."""

    def __init__(self, service: Service, device: Device) -> None:
        self._arguments = service, device
        self._process: multiprocessing.process.BaseProcess | None = None

    def ask(self, *arguments: Any) -> Any:
        for _ in range(2 if self._process else 1):
            if self._process is None:
                context = multiprocessing.get_context("spawn")
                self._pipe, other_end = context.Pipe()
                self._process = context.Process(target=_serve, args=(*self._arguments, other_end), daemon=True)
                with closing(other_end):
                    self._process.start()
            try:
                self._pipe.send(arguments)
                if self._pipe.poll(TIME_LIMIT):
                    return self._pipe.recv()
            except (EOFError, ConnectionError):
                pass
            self.stop()
        raise ChildProcessError

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process = None


def _serve(service: Service, device: Device, pipe: Connection) -> None:
    os.environ.update(measuring_environment(device))
    with service(device) as function:
        while True:
            pipe.send(function(*pipe.recv()))
