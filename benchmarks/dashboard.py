"""Time the dashboard with 10,000 commits and 5 million made-up results, against a tenth of that.

    python -m benchmarks.dashboard [--keep FOLDER] [--commits N]

Loading takes minutes and about 4 GB, so `--keep` names a folder in which the databases stay for the next time.
A page's queries are timed in this process. Its drawing is timed in Chromium, from the request for its URL until the
script has ended and the charts are there, with Streamlit's own files cached.
The exit status is 1 if a target is missed.
"""

import argparse
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import psycopg
from playwright.sync_api import sync_playwright
from psycopg import sql
from psycopg.types.json import Jsonb
from streamlit.testing.v1 import AppTest

from vkfarm.model.device import Pool
from vkfarm.store import schema
from vkfarm.store.database import Database
from vkfarm_cli.stack import servers
from vkfarm_cli.stack.ports import free_port
from vkfarm_cli.stack.service import Service
from vkfarm_coordinator.history.regression_indexer import RegressionIndexer
from vkfarm_dashboard.database import log
from vkfarm_dashboard.ui import markup

REPEATS = 3
QUERIES_MS, DRAWN_S, MEMORY_MB, GROWTH = 300, 2.0, 500, 2.0
VENDORS = ("Acme", "Globex", "Initech")
POOLS = [
    Pool(vendor=VENDORS[at % 3], name=f"{VENDORS[at % 3]} Made-up {at}", driver="fiction 1.0", os="Linux")
    for at in range(10)
]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DRAWN = """() => document.querySelector('[data-test-script-state=notRunning]') && document.querySelector('.vk h1')
    && !document.querySelector('[data-testid=stSkeleton]')
    && document.querySelectorAll('[data-testid=stVegaLiteChart] :is(svg.marks, canvas)').length >= CHARTS"""


def load(server: str, commits: int) -> str:
    name = f"made_up_{commits}"
    with psycopg.connect(server, autocommit=True) as connection:
        if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
            connection.execute(f"CREATE DATABASE {name}")
    url = f"{server.rpartition('/')[0]}/{name}"
    with Database(url) as database:
        with database.transaction() as connection:
            schema.migrate(connection)
            if fresh := not connection.execute("SELECT FROM repos").rowcount:
                print(f"Loading {commits:,} commits...", file=sys.stderr)
                pools = [{"number": at, "key": pool.key, **pool.model_dump()} for at, pool in enumerate(POOLS)]
                script = sql.SQL(Path(__file__).with_name("dashboard_rows.sql").read_text())
                connection.execute(script.format(commits=commits, pools=Jsonb(pools)))
        if fresh:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")
        while RegressionIndexer(database).step():
            pass
    return url


def pages(commits: int) -> dict[str, tuple[str, dict[str, str], int]]:
    """Return each page's view, its parameters, and its number of charts."""
    run = commits - commits % 97
    result = {"pool": POOLS[0].key, "benchmark": f"kernel{run % 5}/default/M=64,N=4096,K=4096"}
    return {
        "Overview": ("overview", {}, 0),
        "Runs": ("runs", {}, 0),
        "Run": ("run", {"run": str(run)}, 1),
        "Run, one result": ("run", {"run": str(run), **result}, 2),
        "Vendors": ("vendors", {}, 1),
        "History": ("history", {}, 3),
        "History, 500 commits": ("history", {"commits": "500", "of": "All benchmarks"}, 3),
        "Fleet": ("fleet", {}, 0),
    }


class ReadTimer(logging.Handler):
    seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.seconds += record.args[0]


def time_queries(url: str, view: str, parameters: dict[str, str]) -> float:
    os.environ["VKFARM_DATABASE_URL"] = url
    log.setLevel(logging.DEBUG)
    log.propagate = False
    logging.getLogger("streamlit.runtime.scriptrunner_utils.script_run_context").disabled = True
    times = []
    for _ in range(REPEATS):
        log.handlers = [reads := ReadTimer()]
        app = AppTest.from_string(f"from vkfarm_dashboard.views import {view}\n{view}.draw()", default_timeout=120)
        app.query_params.update(parameters)
        if app.run().exception:
            raise SystemExit(f"{view} failed: {app.exception[0].value}")
        times.append(reads.seconds)
    return statistics.median(times)


def answers(address: str) -> bool:
    try:
        return httpx.get(f"{address}/_stcore/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def time_drawing(browser, url: str, commits: int, folder: Path) -> tuple[dict[str, float], float]:
    """Return each page's time, and the server's peak memory in MB."""
    port = free_port(0, "--port")
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "vkfarm_cli", "dashboard", "--port", str(port)]
    variables = {**os.environ, "VKFARM_DATABASE_URL": url}
    found = {}
    with Service("dashboard", command, folder / "dashboard.log", partial(answers, address), variables) as server:
        tab = browser.new_page(viewport={"width": 1500, "height": 1000})
        for name, (view, parameters, charts) in pages(commits).items():
            times = []
            for _ in range(REPEATS):
                started = time.perf_counter()
                tab.goto(f"{address}/{markup.url(view.replace('overview', ''), **parameters)}", wait_until="commit")
                tab.wait_for_function(DRAWN.replace("CHARTS", str(charts)), polling=25, timeout=120_000)
                times.append(time.perf_counter() - started)
            found[name] = statistics.median(times)
        memory = peak_memory(server.pid)
        tab.close()
    return found, memory


def peak_memory(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--commits", type=int, default=10_000)
    arguments = parser.parse_args()
    small, large = sizes = arguments.commits // 10, arguments.commits
    if small < 100 or not shutil.which("chromium"):
        parser.error("this needs at least 1,000 commits, and chromium on the PATH")
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers.postgres_server(arguments.keep or Path(scratch) / "data") as server,
    ):
        urls = {size: load(server.url, size) for size in sizes}
        queries = {
            size: {name: time_queries(urls[size], *page[:2]) for name, page in pages(size).items()} for size in sizes
        }
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
            drawn = {size: time_drawing(browser, urls[size], size, Path(scratch)) for size in sizes}
    print(f"| page | queries, {small:,} commits | {large:,} commits | drawn, {small:,} commits | {large:,} commits |")
    print("| --- | ---: | ---: | ---: | ---: |")
    missed = []
    for name in pages(large):
        asked, shown = [queries[size][name] * 1e3 for size in sizes], [drawn[size][0][name] for size in sizes]
        print(f"| {name} | {asked[0]:.0f} ms | {asked[1]:.0f} ms | {shown[0]:.2f} s | {shown[1]:.2f} s |")
        met = {"queries": asked[1] < QUERIES_MS, "drawing": shown[1] < DRAWN_S, "growth": shown[1] < GROWTH * shown[0]}
        missed += [f"{name} ({target})" for target, held in met.items() if not held]
    memory = drawn[large][1]
    missed += ["memory"] if memory >= MEMORY_MB else []
    print(f"\nThe server's memory peaked at {memory:.0f} MB. Targets missed: {', '.join(missed) or 'none'}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
