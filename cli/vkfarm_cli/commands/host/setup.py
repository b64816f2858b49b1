"""`vkfarm setup` installs the programs that vkfarm needs."""

from typing import Annotated

import typer

USUAL = ("glslc", "vulkan", "lavapipe", "kp", "recorder", "postgres", "redis")


def setup(
    programs: Annotated[
        list[str] | None, typer.Argument(help=f"Only these, among {', '.join(USUAL)}, slangc.", show_default=False)
    ] = None,
) -> None:
    """Download the programs that vkfarm needs, and build kp and the recording layer.

    Other commands do this by themselves for what they need. Run it to prepare a machine, or to try again after a
    failure. Everything goes into the cache folder (VKFARM_CACHE).

    \b
    Example:
      vkfarm setup glslc vulkan
    """
    from vkfarm.errors import InputError, UnavailableError
    from vkfarm_cli.toolchain.programs import PROGRAMS, WINDOWS
    from vkfarm_cli.toolchain.provision import locate, provide

    if unknown := [name for name in programs or () if name not in PROGRAMS]:
        raise InputError(f"There is no program {unknown[0]!r}. Choose among {', '.join(USUAL)}.")
    names = programs or (["glslc"] if WINDOWS else USUAL)
    provide(*names, retry=True)
    found = [locate(name) for name in names]
    for location in found:
        typer.echo(f"{location.program.name:<10} {location.path or 'missing'}")
    if missing := [location.program.title for location in found if location.path is None]:
        raise UnavailableError(f"Not installed: {', '.join(missing)}")
