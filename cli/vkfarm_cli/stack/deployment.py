"""This module writes the passwords and certificates that the files in `deploy/` need."""

import secrets
from pathlib import Path

from vkfarm_cli.stack.certificates import issue
from vkfarm_cli.stack.secret_files import write_private

PASSWORDS = (
    "POSTGRES_PASSWORD",
    "REDIS_PASSWORD",
    "VKFARM_READER_PASSWORD",
    "VKFARM_TOKEN",
    "VKFARM_DASHBOARD_PASSWORD",
)
SERVICE_NAMES = ("postgres", "redis", "coordinator", "localhost", "127.0.0.1")
"""The services may reach one another by these names, on one host or on a network of containers."""


def write_secrets(folder: Path, host: str) -> None:
    """Write `.env` and `tls/`. Existing passwords and the authority are kept, so the host name can change."""
    files = issue(folder / "tls", [host, *SERVICE_NAMES])
    for file in (files.authority, files.certificate, files.key):
        file.chmod(0o644)  # Each container has a user of its own. On the host, the folder keeps others out.
    variables = folder / ".env"
    lines = variables.read_text(encoding="utf-8-sig").splitlines() if variables.exists() else []
    lines = [line for line in lines if not line.startswith("VKFARM_PUBLIC_HOST=")]
    present = {line.partition("=")[0].strip() for line in lines}
    lines += [f"{name}={secrets.token_hex(24)}" for name in PASSWORDS if name not in present]
    write_private(variables, "\n".join([*lines, f"VKFARM_PUBLIC_HOST={host}", ""]))
