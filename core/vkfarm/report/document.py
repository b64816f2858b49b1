"""The report as the JSON object that `--json` prints and the API returns."""

from typing import Any

from vkfarm.model.result import Result
from vkfarm.report.gaps import gaps_of
from vkfarm.report.headline import headline
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import exit_status

_RESULT_KEYS = {
    *("benchmark", "verdict", "change", "interval", "base_us", "head_us", "engine", "detail", "threshold"),
    *("coverage_lost", "flops", "bytes", "base_statistics", "head_statistics", "conditions"),
    *("base_error", "head_error"),
}


def document(report: Report) -> dict[str, Any]:
    return {
        **report.outcome.model_dump(mode="json"),
        "run": report.run,
        "kind": report.kind,
        "source": report.source,
        "state": report.state,
        "status": int(exit_status(report)),
        "headline": headline(report),
        "repo": report.repo,
        "base": report.base and report.base.hash,
        "head": report.head and report.head.hash,
        "error": report.error,
        "notes": list(report.notes),
        "uncovered": list(report.uncovered),
        "acceptance": report.acceptance and report.acceptance.model_dump(mode="json"),
        "pools": [
            {"device": _device(part), **part.model_dump(include={"state", "required", "expected", "finished"})}
            for part in report.pools
        ],
        "results": [_result(part, result) for part, result in report.results()],
    }


def _device(part: PoolReport) -> dict[str, Any]:
    return {**dict(part.pool.summary), "source": part.source}


def _result(part: PoolReport, result: Result) -> dict[str, Any]:
    gaps = [gap.model_dump(mode="json") for gap in gaps_of(result)]
    return {**result.model_dump(mode="json", include=_RESULT_KEYS), "device": _device(part), "gaps": gaps}
