"""What the coordinator's routes and duties share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from vkfarm.store.database import Database
from vkfarm_coordinator.duty import Duty


@dataclass(frozen=True)
class Context:
    database: Database
    home: Path
    token: str
    dashboard_url: str | None
    wake_planner: Callable[[], None]
    wake_dispatcher: Callable[[], None]


@dataclass(frozen=True)
class Feature:
    """What one part of the coordinator adds to it."""

    guarded: Sequence[APIRouter] = ()
    """Routes that need the bearer token."""
    public: Sequence[APIRouter] = ()
    duties: Sequence[Duty] = ()


def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Farm = Annotated[Context, Depends(_context)]
