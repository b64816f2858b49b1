"""Sizes are counted in these binary units."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def in_units(size: int) -> str:
    """Return a size as people say it, such as `4 MiB`."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} bytes"
