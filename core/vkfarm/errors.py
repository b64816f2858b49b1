"""vkfarm expects these errors. Their text is shown to the user as it is, with no traceback."""


class VkfarmError(Exception):
    """Every expected error derives from this class."""


class InputError(VkfarmError):
    """What the user gave is at fault, so trying again will not help."""


class NotFoundError(InputError):
    """The user named something that does not exist."""


class UnavailableError(VkfarmError):
    """A program, server or remote is missing or does not answer; a later try may work."""
