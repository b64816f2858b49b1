"""The `vkfarm` command starts here. One that measures starts its fork server first, and imports no other command."""

import gc
import sys

MEASURING = ("compare", "bench")


def main() -> None:
    measures = bool(sys.argv[1:]) and sys.argv[1] in MEASURING
    gc.set_threshold(500_000 if measures else 50_000)  # Importing makes many objects and little garbage.
    try:
        if measures:
            _measure()
        else:
            from vkfarm_cli.main import main as run_command

            run_command()
    finally:
        gc.freeze()  # The interpreter would search them all for garbage as it ends.


def _measure() -> None:
    from vkfarm_worker.runners.shader.preloading import preload_children

    preload_children()
    from vkfarm_cli.commands.compare import bench, compare
    from vkfarm_cli.invocation import app_with, invoke

    invoke(app_with(compare, bench))


if __name__ == "__main__":
    main()
