"""All SQL is in the store, and none of it spells out a verdict."""

import ast
import re
from pathlib import Path

import pytest

from vkfarm.model.result import Verdict

ROOT = Path(__file__).parents[2]
STORE = ROOT / "core/vkfarm/store"
FORMATS = ROOT / "core/vkfarm/formats"  # These parse the SQL that other benchmark programs print.
PACKAGES = ("core", "coordinator", "worker", "dashboard", "cli")
SQL = re.compile(
    r"\bSELECT\b|\bINSERT INTO\b|\bUPDATE\s+\S+\s+SET\b|\bDELETE FROM\b|\b(CREATE|ALTER|DROP) (TABLE|ROLE|DATABASE)\b"
    r"|\b(GRANT|REVOKE) [A-Z]+|\bSET (LOCAL|TRANSACTION)\b|\bCOPY \w+ .*STDIN"
)
QUOTED_VERDICT = re.compile(f"'({'|'.join(Verdict)})'")


def literals(source, pattern):
    """Return the line of each string in the source that matches."""
    strings = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return [node.lineno for node in strings if isinstance(node.value, str) and pattern.search(node.value)]


def query_calls(source):
    """Return the line of each call that would run a query. An `execute` without one is a Redis pipeline's."""
    calls = re.finditer(r"\.(execute|executemany)\((?!\))|\.cursor\(", source)
    return [source.count("\n", 0, call.start()) + 1 for call in calls]


def sql_lines(source):
    return query_calls(source) + literals(source, SQL)


def offences(paths, find):
    assert paths
    return [f"{path.relative_to(ROOT)}:{line}" for path in paths for line in find(path.read_text(encoding="utf-8"))]


@pytest.mark.parametrize(
    "source", ["connection.execute(query)", "connection.cursor()", "q = f'SELECT {x}'", "q = 'UPDATE runs SET a = 1'"]
)
def test_sql_is_recognised(source):
    assert sql_lines(source) == [1]


def test_no_sql_lies_outside_the_store():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py") if STORE not in path.parents]
    assert offences([path for path in paths if FORMATS not in path.parents], sql_lines) == []
    assert offences(paths, query_calls) == []


def test_no_query_spells_out_a_verdict():
    assert offences(list(STORE.rglob("*.py")), lambda source: literals(source, QUOTED_VERDICT)) == []


def test_only_one_module_takes_advisory_locks():
    paths = [path for path in STORE.rglob("*.py") if path.name != "locks.py"]
    assert offences(paths, lambda source: literals(source, re.compile(r"pg_\w*advisory"))) == []
