"""Queries share these parameters and expressions, so that none spells out a verdict or takes a name apart."""

from vkfarm.errors import ErrorCode
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Verdict

VERDICTS = {
    **{verdict.value: verdict.value for verdict in Verdict},
    "faults": Verdict.where(lambda verdict: verdict.is_fault),
    "problems": Verdict.where(lambda verdict: verdict.is_problem),
    "decided": Verdict.where(lambda verdict: verdict.is_decided),
    "absent": Verdict.where(lambda verdict: verdict.is_absent),
}
"""With these among its parameters, a query can say `verdict = %(slower)s` or `verdict = ANY(%(faults)s)`."""

KERNEL = "split_part(benchmark, '/', 1)"
IS_DEFAULT = f"(split_part(benchmark, '/', 2) = '{DEFAULT}')"
"""These two are `BenchmarkName.kernel` and `BenchmarkName.is_default` for the column `benchmark`."""

REFUSED_FOR_GOOD = f"(stage = 'refused' AND error_code IS DISTINCT FROM '{ErrorCode.TIMED_OUT}')"
"""This selects the runs that would be refused again if they were posted again."""

STEPS = """(
    SELECT search.id AS search, step.finding, step.has_remainder, step.change, step.head_us, m.commit, m.position
    FROM runs search CROSS JOIN jsonb_to_recordset(search.outcome -> 'steps') AS step (
        benchmark text, pool text, finding text, head text, has_remainder boolean, change float8, head_us float8)
    JOIN main_commits m ON (m.repo, m.commit) = (search.repo, step.head)
    WHERE search.parent = regressions.run AND search.kind = 'bisect' AND search.stage = 'planned'
      AND (step.benchmark, step.pool) = (regressions.benchmark, regressions.pool))"""
"""This subquery gives the steps to which a finished bisection has narrowed a row of `regressions`."""

IN_REPO = "coalesce(runs.repo = %(repo)s, true)"
"""This selects the runs of a repository, or of all if it is null. A run that has no repository is in every list."""
