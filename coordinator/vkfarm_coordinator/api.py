"""The HTTP application: who may call it, and how errors are answered."""

import hmac
from collections.abc import Sequence
from typing import Annotated

import psycopg
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from vkfarm.errors import InputError, NotFoundError, VkfarmError
from vkfarm.store.database import storable
from vkfarm_coordinator.context import Context, Farm, Feature


def create_app(context: Context, features: Sequence[Feature]) -> FastAPI:
    app = FastAPI(title="vkfarm", openapi_url=None)
    app.state.context = context
    app.add_api_route("/healthz", _health)
    for feature in features:
        for router in feature.public:
            app.include_router(router)
        for router in feature.guarded:
            app.include_router(router, dependencies=[Depends(_require_token)])
    for kind in (VkfarmError, RequestValidationError, psycopg.DataError):
        app.add_exception_handler(kind, _explain)
    return app


def _health(farm: Farm) -> dict[str, str]:
    with farm.database.transaction():
        return {"status": "ok"}


def _require_token(
    farm: Farm, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> None:
    if given is None or not hmac.compare_digest(given.credentials.encode(), farm.token.encode()):
        raise HTTPException(401, "the bearer token is missing or wrong", {"WWW-Authenticate": "Bearer"})


def _explain(_: Request, error: Exception) -> JSONResponse:
    """One sentence under `detail`. The request is never quoted back, since it may hold a secret."""
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, each['loc'][1:])) or 'body'}: {each['msg']}" for each in error.errors()[:5])
        status, detail = 422, "; ".join(faults)
    elif isinstance(error, psycopg.DataError):
        status, detail = 400, "the request holds a value that cannot be stored, such as a NUL character"
    else:
        status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, InputError) else 503
        detail = str(error)
    return JSONResponse({"detail": storable(detail)}, status)
