"""This module hands a closed plan's memory to the next plan, since allocating is the slowest part of loading one."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, NamedTuple


class _Block(NamedTuple):
    kind: Hashable
    memory: Any
    owner: ExitStack


class RecycledMemory:
    """The block that was closed last goes out first, whichever plan had it. So plans that swap order swap memory."""

    def __init__(self) -> None:
        self._is_on = False
        self._spare: list[_Block] = []

    def switch(self, on: bool) -> None:
        self._is_on = on
        if not on:
            self._free_spare()

    def take(self, kind: Hashable, allocate: Callable[[ExitStack], Any], owner: ExitStack) -> Any:
        """Return a spare block of this kind, or else a new one. `allocate` gets the stack that is to free it."""
        if self._spare and self._spare[-1].kind == kind:
            block = self._spare.pop()
        else:
            self._free_spare()  # Plans of different sizes must not each keep a place of their own.
            own = ExitStack()
            block = _Block(kind, allocate(own), own)
        owner.callback(self._take_back, block)
        return block.memory

    def _take_back(self, block: _Block) -> None:
        self._spare.append(block)
        self.switch(self._is_on)

    def _free_spare(self) -> None:
        while self._spare:
            self._spare.pop(0).owner.close()
