"""Count the wrong kernels that pass, and the right rewrites that do not, for docs/figures.md.

    python -m benchmarks.mutation                                   both parts, on every engine
    python -m benchmarks.mutation --part development --only softmax --verbose

oracle.py has the rule for a true mutant. Exits with 1 if over 1 % of them pass, or if any right rewrite does not.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from multiprocessing.pool import ThreadPool

from benchmarks.mutation.candidates import PARTS, REWRITE, SUBJECTS, Candidate, mutants, rewrites
from benchmarks.mutation.examination import Examination, Examiner
from benchmarks.mutation.mutators import RACES
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.environment import ONE_THREAD
from vkfarm_worker.devices.locks import device_lock


def described(finding: Examination) -> str:
    lines = [str(finding.candidate), f"oracle: {finding.difference or finding.set_aside or 'no difference'}"]
    for engine, (status, verdict, detail) in finding.answers.items():
        lines.append(f"{engine}: exit {status:d}, {verdict} {detail}")
    return "\n    ".join(lines)


def rows(findings: Sequence[Examination], engines: Sequence[str]) -> Iterator[str]:
    yield "| part | engine | true mutants that exit 0 | right rewrites that do not |\n| --- | --- | --- | --- |"
    for part in sorted({finding.candidate.part for finding in findings}):
        for engine in engines:
            own = [finding for finding in findings if finding.candidate.part == part and engine in finding.answers]
            cells = (
                f"{sum(finding.is_misjudged(engine) for finding in group)} of {len(group)}" for group in split(own)
            )
            yield f"| {part} | {engine} | {' | '.join(cells)} |"


def split(findings: Sequence[Examination]) -> tuple[list[Examination], list[Examination]]:
    """Return the true mutants and the right rewrites."""
    true = [finding for finding in findings if finding.is_true_mutant]
    return true, [finding for finding in findings if finding.candidate.kind == REWRITE]


def remarks(findings: Sequence[Examination]) -> Iterator[str]:
    true, _ = split(findings)
    yield f"True mutants: {dict(Counter(finding.candidate.kind for finding in true))}"
    others = [finding for finding in findings if not finding.difference and finding.candidate.kind != REWRITE]
    yield f"Not counted: {dict(Counter(finding.set_aside or 'no difference' for finding in others))}"
    statuses = Counter(int(answer.status) for finding in true for answer in finding.answers.values())
    yield f"Their exit statuses, over all engines: {dict(statuses)}"
    for kind in RACES:
        races = [finding for finding in findings if finding.candidate.kind == kind]
        hidden = [finding for finding in races if not finding.difference]
        caught = sum(any(answer.status for answer in finding.answers.values()) for finding in hidden)
        yield f"Of {len(races)} {kind} mutants, {len(hidden)} did not show in the oracle; vkfarm stopped {caught}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", choices=PARTS, action="append", help="by default, both")
    parser.add_argument("--only", choices=[subject.name for subject in SUBJECTS], nargs="+", help="these subjects")
    parser.add_argument("--count", type=int, default=12, help="mutants for each subject and part, besides the races")
    parser.add_argument("--engine", choices=("kp", "vulkan"), action="append", help="by default, all the device's")
    parser.add_argument("--device", action="append", default=[], help="as for `vkfarm compare`; the first match")
    parser.add_argument("--jobs", type=int, default=1, help="candidates to examine at once")
    parser.add_argument("--verbose", action="store_true", help="print every finding, and not only the misjudged")
    options = parser.parse_args()
    os.environ.update(ONE_THREAD)
    provide("glslc", "vulkan", "lavapipe", "kp")
    device = select_devices(options.device)[0]
    engines = options.engine or device.engines
    candidates = [
        candidate
        for subject in SUBJECTS
        if subject.name in (options.only or [subject.name])
        for part in options.part or PARTS
        for candidate in (*rewrites(subject, part), *mutants(subject, part, options.count))
    ]
    print(f"{device.pool.label}, {device.pool.driver}: {len(candidates)} candidates", flush=True)

    def examined(share: Sequence[Candidate]) -> list[Examination]:
        findings = []
        with closing(Examiner(device, engines)) as examiner:
            for finding in map(examiner.examine, share):
                findings.append(finding)
                is_misjudged = any(map(finding.is_misjudged, engines))
                if is_misjudged or options.verbose:
                    print(f"{'MISJUDGED ' * is_misjudged}{described(finding)}\n", end="", flush=True)
        return findings

    with device_lock(device), ThreadPool(options.jobs) as threads:
        shares = [candidates[first :: options.jobs] for first in range(options.jobs)]
        findings = list(chain(*threads.map(examined, shares)))
    print("", *rows(findings, engines), "", *remarks(findings), sep="\n")
    true, right = split(findings)
    passing, refused = (sum(any(map(finding.is_misjudged, engines)) for finding in group) for group in (true, right))
    return int(passing > 0.01 * len(true) or refused > 0)


if __name__ == "__main__":
    sys.exit(main())
