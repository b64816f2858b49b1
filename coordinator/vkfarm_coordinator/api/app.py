"""The HTTP application decides who may call it, and how errors are answered."""

import hmac
from collections.abc import Sequence
from typing import Annotated, Any

import psycopg
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vkfarm.errors import InputError, NotFoundError, VkfarmError
from vkfarm.net.listener import check_certificate
from vkfarm.settings import Settings
from vkfarm.store.database import storable
from vkfarm_coordinator.context import ContextDependency, CoordinatorContext, Feature

LARGEST_REQUEST = 64 << 20


def create_app(context: CoordinatorContext, features: Sequence[Feature]) -> FastAPI:
    app = FastAPI(title="vkfarm", openapi_url=None)
    app.state.context = context
    app.add_middleware(_limit_size)
    app.add_api_route("/healthz", _health)
    for feature in features:
        for router in feature.public:
            app.include_router(router)
        for router in feature.guarded:
            app.include_router(router, dependencies=[Depends(_require_token)])
    for kind in (VkfarmError, RequestValidationError, psycopg.DataError):
        app.add_exception_handler(kind, _explain)
    return app


def certificate_options(settings: Settings) -> dict[str, Any]:
    """Return Uvicorn's options for TLS, where the settings ask for it."""
    if not (settings.tls_cert or settings.tls_key):
        return {}
    certificate, key = settings.required("tls_cert"), settings.required("tls_key")
    check_certificate(certificate, key)
    return {"ssl_certfile": certificate, "ssl_keyfile": key}


def _limit_size(app: ASGIApp) -> ASGIApp:
    """Refuse a request that is too large. Starlette's own limit answers in plain text, and does not name the limit."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            _check_size(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        await app(scope, counted if scope["type"] == "http" else receive, send)

    return limited


def _check_size(size: int) -> None:
    if size > LARGEST_REQUEST:
        raise HTTPException(413, f"the request is larger than the limit of {LARGEST_REQUEST >> 20} MiB")


def _health(context: ContextDependency) -> dict[str, str]:
    context.database.ping()
    return {"status": "ok"}


def _require_token(
    context: ContextDependency,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    if given is None or not hmac.compare_digest(given.credentials.encode(), context.token.encode()):
        raise HTTPException(401, "the bearer token is missing or wrong", {"WWW-Authenticate": "Bearer"})


def _explain(_: Request, error: Exception) -> JSONResponse:
    """Answer with one sentence under `detail`. The request is never quoted back, since it may hold a secret."""
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc'][1:])) or 'body'}: {fault['msg']}" for fault in error.errors()[:5])
        status, detail = 422, "; ".join(faults)
    elif isinstance(error, psycopg.DataError):
        status, detail = 400, "the request holds a value that cannot be stored, such as a NUL character"
    else:
        status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, InputError) else 503
        detail = str(error)
    return JSONResponse({"detail": storable(detail)}, status)
