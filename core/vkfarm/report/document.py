"""The report as the JSON object that `--json` prints and the API returns."""

from typing import Any

from vkfarm.model.result import Result
from vkfarm.report.headline import headline
from vkfarm.report.model import PoolReport, Report

_FIELDS = {
    *("benchmark", "verdict", "change", "interval", "base_us", "head_us", "engine", "detail", "threshold"),
    *("coverage_lost", "flops", "bytes", "base_statistics", "head_statistics", "conditions"),
}


def document(report: Report) -> dict[str, Any]:
    return {
        **report.outcome,
        "run": report.run,
        "kind": report.kind,
        "source": report.source,
        "state": report.state,
        "status": int(report.status),
        "headline": headline(report),
        "repo": report.repo,
        "base": report.base and report.base.hash,
        "head": report.head and report.head.hash,
        "error": report.error,
        "notes": list(report.notes),
        "uncovered": list(report.uncovered),
        "pools": [
            {"device": _device(each), **each.model_dump(include={"state", "required", "expected", "finished"})}
            for each in report.pools
        ],
        "results": [_result(pool, result) for pool, result in report.results()],
    }


def _device(each: PoolReport) -> dict[str, Any]:
    return {**each.pool.model_dump(include={"vendor", "name", "driver", "software"}), "source": each.source}


def _result(pool: PoolReport, result: Result) -> dict[str, Any]:
    return {**result.model_dump(mode="json", include=_FIELDS), "device": _device(pool)}
