"""This route gives a run's comment, for those who post it themselves."""

from fastapi import APIRouter

from vkfarm_coordinator.context import ContextDependency
from vkfarm_coordinator.forge.answer import answer

router = APIRouter(prefix="/api")


@router.get("/runs/{run}/markdown")
def get_markdown(run: int, context: ContextDependency) -> dict[str, str]:
    with context.database.transaction() as connection:
        return {"markdown": answer(connection, run, context.dashboard_url).markdown}
