"""This module checks and invokes one side's built program, and reads the rows that it prints."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from vkfarm.errors import InputError, VkfarmError
from vkfarm.formats import Row, Section, read
from vkfarm.model.classify import SideOutcome
from vkfarm.model.device import Device
from vkfarm.sources.harness.schema import Harness
from vkfarm.util.text import listed
from vkfarm_worker.processes.launching import Tick
from vkfarm_worker.runners.harness.execution import CommandOutcome, execute
from vkfarm_worker.runners.harness.sandbox import Sandbox

ONLY = "VKFARM_ONLY"
MOST_ROWS = 10_000
LONGEST_NAME = 2000
"""A row's name may have this many bytes, which is what Postgres can index."""
_NOT_STARTED = (126, 127)


class ProgramError(VkfarmError):
    """A whole side has no times."""

    def __init__(self, text: str, log: str = "", outcome: SideOutcome = SideOutcome.FAILED) -> None:
        super().__init__(text)
        self.log, self.outcome = log, outcome


@dataclass(frozen=True)
class HarnessOutput:
    rows: dict[str, Row]
    note: str = ""


@dataclass(frozen=True)
class BuiltProgram:
    harness: Harness
    sandbox: Sandbox
    device: Device
    tick: Tick
    state: Path
    """This folder keeps the build's driver cache and its recording."""

    def narrowed(self, names: Sequence[str]) -> Self:
        """Return the program, told that only these rows or operations are wanted. No names stand for all."""
        return replace(self, sandbox=self.sandbox.adding((), {ONLY: ",".join(names)})) if names else self

    def check(self) -> None:
        if self.harness.check and (outcome := self._execute(self.harness.check)).fault:
            judged = not outcome.exceeded and outcome.status < 128 and outcome.status not in _NOT_STARTED
            side = SideOutcome.WRONG if judged else SideOutcome.FAILED
            raise ProgramError(f"the check {outcome.fault}", outcome.log, side)

    def invoke(self) -> HarnessOutput:
        outcome = self._execute(self.harness.run)
        if outcome.fault:
            raise ProgramError(f"the program {outcome.fault}", outcome.log)
        try:
            # Device lines come on standard error, and belong before the rows.
            output = own_rows(
                read(f"{outcome.err}\n{outcome.out}", self.harness.format).sections, self.device.pool.name
            )
        except InputError as error:
            raise ProgramError(f"the output cannot be used: {error}", outcome.log) from None
        check_row_names(output.rows)
        return output

    def _execute(self, command: str) -> CommandOutcome:
        self.tick()
        return execute(self.sandbox, command, self.harness.run_time_limit, self.tick)


def check_row_names(names: Collection[str]) -> None:
    if len(names) > MOST_ROWS:
        raise ProgramError(f"the output has more than the limit of {MOST_ROWS:,} rows")
    if any(re.search("[\0\ud800-\udfff]", name) for name in names):
        raise ProgramError("a row's name holds a character that cannot be stored")
    if any(len(name.encode()) > LONGEST_NAME for name in names):
        raise ProgramError(f"a row's name is longer than the limit of {LONGEST_NAME:,} bytes")


def own_rows(sections: Sequence[Section], device: str) -> HarnessOutput:
    """Return the rows that ran on this device. Output that names no device is taken on trust, with a note."""
    named = [section for section in sections if section.device]
    own = [section for section in named if _same_device(section.device, device)] if named else list(sections)
    others = list(
        dict.fromkeys(section.device[:200] or "an unnamed device" for section in sections if section not in own)
    )
    if not own:
        raise InputError(f"it ran on {listed(others)}, and not on {device}")
    if len({section.slot for section in own}) > 1:
        raise InputError("it ran on several devices; point it at $VKFARM_DEVICE_INDEX alone")
    note = f"rows from {listed(others)} are left out" if others else ""
    rows = {row.name: row for section in own for row in section.rows}
    return HarnessOutput(rows, note if named else "the output does not name its device")


def _same_device(printed: str, name: str) -> bool:
    """Return whether a tool's name for a device means this one. Some tools add the driver in brackets."""
    printed, name = (" ".join(text.casefold().split()) for text in (printed, name))
    return printed == name or (printed.startswith(f"{name} (") and "), " not in printed[len(name) :])
