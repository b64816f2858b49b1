"""The pages read from Postgres through this module, in transactions that cannot write."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from vkfarm.settings import Settings
from vkfarm.store import schema
from vkfarm.store.database import Connection, Database

log = logging.getLogger(__name__)


@st.cache_resource(show_spinner=False, on_release=Database.close)
def _database(url: str) -> Database:
    database = Database(url)
    try:
        with database.transaction() as connection:
            schema.require_current(connection)
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def reading() -> Iterator[Connection]:
    database = _database(Settings.read().required("database_url"))
    started = time.perf_counter()
    with database.read_only() as connection:
        yield connection
    log.debug("read in %f s", time.perf_counter() - started)
