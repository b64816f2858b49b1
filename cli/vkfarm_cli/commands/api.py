"""The commands reach the farm through these functions, which import the HTTP client only when they are called."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vkfarm_cli.remote.client import Client


def connect() -> "Client":
    from vkfarm_cli.remote.client import Client

    return Client.find()


def call(method: str, path: str, body: Any = None) -> Any:
    return connect().call(method, path, body)
