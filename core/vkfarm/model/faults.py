"""Why one benchmark has no plan. A fault becomes that benchmark's result, and the others go on."""

from vkfarm.errors import VkfarmError


class Fault(VkfarmError):
    """The shader does not build, or the manifest does not fit it."""


class Unsupported(Fault):
    """The pool lacks something that the benchmark needs."""
