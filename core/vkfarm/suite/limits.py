"""What a suite may ask for. Each limit lies far above real use; docs/manifest.md lists them."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

MANIFEST_BYTES = 4 * MIB
KEY_PARTS = 32
BENCHMARKS = 50_000
VARIANTS = 1000
OVERRIDES = 2000
NAMES = 500
BUFFERS = 64
PASSES = 64
BUFFER_BYTES = 16 * GIB
BLOCK_MEMBERS = 16_384
INVOCATIONS = 4096

EXPRESSION_CHARACTERS = 2000
EXPRESSION_DEPTH = 50
EXPRESSION_STEPS = 100_000
INTEGER = 1 << 64
PLANNING_SECONDS = 120.0

LINKS = 16
INCLUDE_DEPTH = 32
INCLUDE_FOLDERS = 32
SOURCE_FILES = 1000
SOURCE_BYTES = 16 * MIB
BUILDS = 5000
COMPILE_SECONDS = 120.0
COMPILE_MEMORY = 4 * GIB
OVERRUNS = 3
LOG_CHARACTERS = 8000


def in_units(size: int) -> str:
    """A size as people say it, such as `4 MiB`."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} bytes"
