"""These helpers choose ports on the loopback address."""

import errno
import socket
from pathlib import Path

from vkfarm.errors import InputError

LOOPBACK = "127.0.0.1"


def free_port(port: int = 0, option: str = "--port") -> int:
    """Return `port` if a server could listen there, or any free one for 0."""
    if not 0 <= port <= 65535:
        raise InputError(f"{option} must be between 0 and 65535, not {port}")
    try:
        with socket.create_server((LOOPBACK, port)) as server:
            return int(server.getsockname()[1])
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise InputError(f"Port {port} {problem}. Choose another with {option}, or 0 for any free one.") from None


def persistent_port(path: Path) -> int:
    """Return the port noted in `path` if it is still free, or else a new one, which is noted there."""
    try:
        return free_port(int(path.read_text(encoding="ascii")))
    except (FileNotFoundError, ValueError, InputError):
        port = free_port()
        path.write_text(str(port), encoding="ascii")
        return port
