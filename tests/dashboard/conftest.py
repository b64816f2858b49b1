"""These fixtures give the dashboard's pages as text, through Streamlit's AppTest."""

import csv
import html
import io
import json
import re

import pytest
import streamlit
from streamlit.testing.v1 import AppTest

from tests.fixtures.store import pool
from vkfarm_dashboard.database import _database
from vkfarm_dashboard.ui import page
from vkfarm_dashboard.ui.spreadsheet import as_csv

SCRIPT = "from vkfarm_dashboard.ui import page\nfrom vkfarm_dashboard.views import {0}\npage.show({0}.draw)"


class RenderedPage:
    def __init__(self, app, downloads):
        self.app, self._downloads = app, downloads
        assert not app.exception
        self.html = "\n".join(element.proto.body for element in app.get("html"))
        spaced = re.sub(r"</(td|th|div|p|h1|h2)>|<(small|div)[^>]*>", " ", self.html)
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())

    def csv(self, at=0):
        return list(self.reader(at))

    def reader(self, at=0):
        rows, header = self._downloads[at]
        return csv.DictReader(io.StringIO(as_csv(header, rows()).decode("utf-8-sig")))


@pytest.fixture
def show(database, database_url, monkeypatch):
    monkeypatch.setenv("VKFARM_DATABASE_URL", database_url)
    download = page.download

    def shown(view, failing=False, **parameters):
        offered = []
        monkeypatch.setattr(page, "download", lambda *given: (offered.append(given[1:3]), download(*given)))
        app = AppTest.from_string(SCRIPT.format(view), default_timeout=120)
        app.query_params.update({name: str(value) for name, value in parameters.items()})
        found = RenderedPage(app.run(), offered)
        assert ("This page failed" in found.text) == failing
        return found

    yield shown
    _database.clear()


@pytest.fixture
def globex(made_up):
    return made_up.join(pool("Globex")).pool


@pytest.fixture
def drawn(monkeypatch):
    """Collect the charts as they are given to Streamlit, with their data."""
    specs, draw = [], streamlit.vega_lite_chart
    monkeypatch.setattr(
        streamlit,
        "vega_lite_chart",
        lambda spec, **more: (specs.append(json.loads(json.dumps(spec))), draw(spec=spec, **more)),
    )
    return specs


def rows_of(spec, having):
    return next(rows for rows in spec["datasets"].values() if rows and having in rows[0])
