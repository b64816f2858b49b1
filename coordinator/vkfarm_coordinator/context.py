"""The coordinator's routes and periodic tasks share one context, and each feature contributes some of both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from vkfarm.store.database import Database
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.periodic import PeriodicTask


@dataclass(frozen=True)
class CoordinatorContext:
    database: Database
    mirrors: Mirrors
    token: str
    dashboard_url: str | None
    wake_planner: Callable[[], None]
    wake_dispatcher: Callable[[], None]


@dataclass(frozen=True)
class Feature:
    """One part of the coordinator adds these routes and tasks to it."""

    guarded: Sequence[APIRouter] = ()
    """These routes need the bearer token."""
    public: Sequence[APIRouter] = ()
    tasks: Sequence[PeriodicTask] = ()


def _context(request: Request) -> CoordinatorContext:
    context: CoordinatorContext = request.app.state.context
    return context


ContextDependency = Annotated[CoordinatorContext, Depends(_context)]
"""A route gets the context through a parameter of this type."""
