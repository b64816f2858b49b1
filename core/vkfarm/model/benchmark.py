"""The name of a benchmark, and the globs that select benchmarks by name."""

from collections.abc import Callable, Sequence
from typing import Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from vkfarm.util.globs import glob_filter

DEFAULT = "default"
"""The variant that stands for whichever one the suite selects for a device and case."""


class BenchmarkName(str):
    """A name of the form `kernel/variant/case`. The case may be missing, and may itself hold slashes.

    It is a string, so JSON and SQL take it as it is. A part that the name lacks is empty.
    """

    __slots__ = ()

    @classmethod
    def of(cls, kernel: str, variant: str = DEFAULT, case: str | None = None) -> Self:
        """Join the parts. With an empty case the name ends in a slash, and is a prefix of all the variant's names."""
        return cls(f"{kernel}/{variant}" if case is None else f"{kernel}/{variant}/{case}")

    @property
    def kernel(self) -> str:
        return self.partition("/")[0]

    @property
    def variant(self) -> str:
        return self.partition("/")[2].partition("/")[0]

    @property
    def case(self) -> str:
        return self.partition("/")[2].partition("/")[2]

    @property
    def is_default(self) -> bool:
        return self.variant == DEFAULT

    @property
    def without_case(self) -> str:
        """Return `kernel/variant`."""
        return "/".join(self.split("/")[:2])

    @property
    def spellings(self) -> tuple[str, str, str]:
        """Return the texts that a glob may match: the whole name, `kernel/variant` and the kernel."""
        return self, self.without_case, self.kernel

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


def benchmark_filter(globs: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether the globs of `--only` select a benchmark. No globs select every one."""
    matches = glob_filter(globs)
    return lambda name: not globs or name in globs or any(map(matches, BenchmarkName(name).spellings))
