"""vkfarm expects these errors. Their text is shown to the user as it is, with no traceback."""

from enum import StrEnum


class ErrorCode(StrEnum):
    """A cause that code acts on. It is stored with a refused run, so that nothing has to read the message."""

    NO_MANIFEST = "no_manifest"
    TIMED_OUT = "timed_out"
    """The run could not start for a long time, as in an outage. Nothing is known to be wrong with it."""


class VkfarmError(Exception):
    """Every expected error derives from this class."""

    def __init__(self, *args: object, error_code: ErrorCode | None = None) -> None:
        super().__init__(*args)
        self.error_code = error_code


class InputError(VkfarmError):
    """What the user gave is at fault, so trying again will not help."""


class NotFoundError(InputError):
    """The user named something that does not exist."""


class UnavailableError(VkfarmError):
    """A program, server or remote is missing or does not answer; a later try may work."""


class BenchmarkError(VkfarmError):
    """One benchmark has no plan, as when its shader does not build. This becomes its result, and the others go on."""


class UnsupportedError(BenchmarkError):
    """The pool lacks something that the benchmark needs."""
