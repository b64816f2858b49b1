"""The coordinator's process puts its routes and its periodic tasks together."""

import uvicorn

from vkfarm.errors import InputError
from vkfarm.net.listener import listen
from vkfarm.settings import Settings
from vkfarm.store import schema
from vkfarm.store.database import Database
from vkfarm_coordinator import admin, bisection, exchange, harness, history, tuning
from vkfarm_coordinator.api import routes
from vkfarm_coordinator.api.app import certificate_options, create_app
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.forge import routes as forge_routes
from vkfarm_coordinator.forge.github import feature as github
from vkfarm_coordinator.forge.github.credentials import git_environment
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.periodic import PeriodicTask
from vkfarm_coordinator.repositories import routes as repo_routes
from vkfarm_coordinator.repositories.listener import StoringListener
from vkfarm_coordinator.scheduler.dispatcher import Dispatcher
from vkfarm_coordinator.scheduler.permits import PermitIssuer
from vkfarm_coordinator.scheduler.planner import RunPlanner

SHORTEST_TOKEN = 16
FEATURES = (admin, github, history, bisection, tuning, exchange, harness)


def serve(host: str, port: int) -> None:
    settings = Settings.read()
    database_url, redis_url, token = (settings.required(name) for name in ("database_url", "redis_url", "token"))
    if len(token) < SHORTEST_TOKEN:
        raise InputError(f"VKFARM_TOKEN must have at least {SHORTEST_TOKEN} characters")
    tls = certificate_options(settings)
    with listen(host, port) as listener, Database(database_url, connections=16) as database:
        with database.transaction() as connection:
            schema.migrate(connection)
        mirrors = Mirrors(settings.home, git_environment, StoringListener(database))
        dispatching = PeriodicTask("dispatching", Dispatcher(database, redis_url).step, every=0.5)
        planning = PeriodicTask("planning", RunPlanner(database, mirrors, dispatching.wake).step, every=0.5, threads=3)
        context = CoordinatorContext(database, mirrors, token, settings.dashboard_url, planning.wake, dispatching.wake)
        permitting = PeriodicTask("permitting", PermitIssuer(database, redis_url).step, every=0.4)
        routers = [routes.router, repo_routes.router, forge_routes.router]
        features = [Feature(guarded=routers, tasks=[dispatching, planning, permitting])]
        features += [module.feature(context) for module in FEATURES]
        tasks = [task for feature in features for task in feature.tasks]
        app = create_app(context, features)
        for task in tasks:
            task.start()
        try:
            uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **tls)).run([listener])
        finally:
            for task in tasks:
                task.stop()
