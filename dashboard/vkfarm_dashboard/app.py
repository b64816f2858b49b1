"""The dashboard's script: the list of runs, and a run's page."""

import streamlit as st

from vkfarm.errors import VkfarmError
from vkfarm.report import figures
from vkfarm.report.headline import headline, subject
from vkfarm.report.model import is_regression
from vkfarm.settings import Settings
from vkfarm.store import reports
from vkfarm.store.database import Database


@st.cache_resource
def database(url: str) -> Database:
    return Database(url)


def run_list(farm: Database) -> None:
    st.title("Runs")
    with farm.transaction() as connection:
        recent = reports.reports(connection, reports.recent(connection, 50))
    if not recent:
        st.info("No runs yet. Post a commit with `vkfarm run REV`.")
        return
    rows = [{"run": f"?run={each.run}", "commit": subject(each), "outcome": headline(each)} for each in recent]
    st.dataframe(rows, column_config={"run": st.column_config.LinkColumn(display_text=r"(\d+)")})


def run_page(farm: Database, run: int) -> None:
    with farm.transaction() as connection:
        report = reports.report(connection, run)
    st.title(f"Run {run}")
    st.text(subject(report))
    st.text(headline(report))
    for vendor in dict.fromkeys(each.pool.vendor for each in report.pools):
        results = [(pool, result) for pool, result in report.results() if pool.pool.vendor == vendor]
        st.text(vendor)
        if regressions := sum(is_regression(result) for _, result in results):
            st.error(figures.count(regressions, "regression"))
        st.dataframe(
            [
                {
                    "device": pool.label,
                    "benchmark": result.benchmark,
                    "verdict": result.verdict.value,
                    "change": figures.change(result),
                    "time": figures.times(result),
                    "detail": result.detail,
                }
                for pool, result in results
            ]
        )


st.set_page_config(page_title="vkfarm", layout="wide")
try:
    connected = database(Settings.read().required("database_url"))
    if (wanted := st.query_params.get("run", "")).isdecimal():
        run_page(connected, int(wanted))
    else:
        run_list(connected)
except VkfarmError as error:
    st.text(str(error))
