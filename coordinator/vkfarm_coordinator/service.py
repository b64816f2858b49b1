"""The coordinator as a process: its routes and its duties, put together."""

import uvicorn

from vkfarm.errors import InputError
from vkfarm.listening import listen
from vkfarm.settings import Settings
from vkfarm.store import schema
from vkfarm.store.database import Database
from vkfarm_coordinator import bisecting, exchange, github, harnesses, history, operating, routes, tuning
from vkfarm_coordinator.api import certificate_options, create_app
from vkfarm_coordinator.context import Context, Feature
from vkfarm_coordinator.dispatcher import Dispatcher
from vkfarm_coordinator.duty import Duty
from vkfarm_coordinator.planner import Planner

SHORTEST_TOKEN = 16
FEATURES = (operating, github, history, bisecting, tuning, exchange, harnesses)


def serve(host: str, port: int) -> None:
    settings = Settings.read()
    database_url, redis_url, token = (settings.required(name) for name in ("database_url", "redis_url", "token"))
    if len(token) < SHORTEST_TOKEN:
        raise InputError(f"VKFARM_TOKEN must have at least {SHORTEST_TOKEN} characters")
    tls = certificate_options(settings)
    with listen(host, port) as listener, Database(database_url, connections=16) as database:
        with database.transaction() as connection:
            schema.migrate(connection)
        dispatching = Duty("dispatching", Dispatcher(database, redis_url).step, every=0.5)
        planning = Duty("planning", Planner(database, settings.home, dispatching.wake).step, every=0.5, threads=3)
        context = Context(database, settings.home, token, settings.dashboard_url, planning.wake, dispatching.wake)
        features = [Feature(guarded=[routes.router], duties=[dispatching, planning])]
        features += [module.feature(context) for module in FEATURES]
        duties = [duty for each in features for duty in each.duties]
        app = create_app(context, features)
        for duty in duties:
            duty.start()
        try:
            uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **tls)).run([listener])
        finally:
            for duty in duties:
                duty.stop()
