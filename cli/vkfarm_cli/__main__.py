"""The `vkfarm` command starts here. One that measures has its fork server import while it does so itself."""

import gc
import sys

MEASURING = ("compare", "bench")


def main() -> None:
    gc.set_threshold(50_000)  # Importing makes many objects and little garbage.
    if sys.argv[1:] and sys.argv[1] in MEASURING:
        from vkfarm_worker.runners.shader.preloading import preload_children

        preload_children()
        from vkfarm_worker.devices.discovery import remember_devices

        remember_devices()
    from vkfarm_cli.main import main as run_command

    try:
        run_command()
    finally:
        gc.freeze()  # The interpreter would search them all for garbage as it ends.


if __name__ == "__main__":
    main()
