"""Learn the rules of the tuned conv2d and matmul, or judge the shipped ones on layers that they were not fitted to.

    python -m benchmarks.rules fit         print the overrides of `vkfarm tune --rule --only 'KERNEL/tuned'`
    python -m benchmarks.rules held-out    search each held-out layer, and print what the shipped rule loses

Both drive the rule tuner of `vkfarm tune --rule`, with quicker trials and without its confirmation. `fit` starts from
the suite without its learnt rules. `held-out` exits with 1 if a rule's mean loss is over 10 %.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks.layers import HELD_OUT
from benchmarks.quick_trials import QuickTrials
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import Suite, read_suite
from vkfarm.manifest.recipes import case_name
from vkfarm.model.run import RULE_BUDGET, Selection, TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.tuning import outcome
from vkfarm.tuning.rules.tuner import RuleTuner
from vkfarm.tuning.studies import new_studies
from vkfarm.tuning.study import CaseTrials, RuleStudy
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock

SUITE = read_suite(FolderTree(Path(__file__).parents[1] / "kernels"))
LEARNT = "vendor == 'NVIDIA'"
"""The learnt overrides begin with this condition."""
MOST_LOSS = 0.1


def without_rules(suite: Suite) -> Suite:
    kernels = dict(suite.manifest.kernels)
    for name in HELD_OUT:
        variants = kernels[name].variants
        general = [override for override in variants["tuned"].overrides if not override.when.startswith(LEARNT)]
        tuned = variants["tuned"].model_copy(update={"overrides": general})
        kernels[name] = kernels[name].model_copy(update={"variants": variants | {"tuned": tuned}})
    return replace(suite, manifest=suite.manifest.model_copy(update={"kernels": kernels}))


def held_out(study: RuleStudy, request: TuneRequest, fit: Path | None) -> RuleStudy:
    """Return the study with the held-out layers as its cases. It first tries the shortlists of a saved fit, if any."""
    study = study.updated(cases=tuple(CaseTrials(case=layer.case) for layer in HELD_OUT[study.kernel]))
    if fit is None:
        return study
    listed = set().union(*RuleStudy.model_validate_json((fit / f"{study.kernel}.json").read_bytes()).shortlists)
    with Compiler() as compiler:
        return RuleTuner(SUITE, compiler, request, study).starting_with(study, sorted(listed))


def search(suite: Suite, study: RuleStudy, request: TuneRequest, trials: QuickTrials, folder: Path | None) -> RuleStudy:
    """Return the study once all its trials are measured."""
    with Compiler() as compiler:
        tuner = RuleTuner(suite, compiler, request, study)
        tuner.cases_at_once = len(study.cases)
        while study.stage in ("new", "screening") or (study.stage == "final" and study.queue):
            study, batch = tuner.ask(study, lambda _: {})
            if batch and study.stage != "confirming":
                study, _ = tuner.tell(study, trials.measure(batch))
            if folder:
                (folder / f"{study.kernel}.json").write_text(study.model_dump_json(), encoding="utf-8")
            print(f"{study.kernel}: {outcome.entry(study).tried} trials", file=sys.stderr, flush=True)
        return study


def learnt(suite: Suite, study: RuleStudy, request: TuneRequest) -> RuleStudy:
    """Return a searched study with its rule."""
    with Compiler() as compiler:
        return RuleTuner(suite, compiler, request, study).ask(study, lambda _: {})[0]


def print_losses(study: RuleStudy) -> float:
    """Print how much longer the shipped rule takes than the best that was found for each case, and return the mean."""
    ratios = []
    for known in study.cases:
        best = min(filter(None, [known.default_us, *known.times()]))
        ratios.append((known.default_us or best) / best)
        print(
            f"| {study.kernel} {case_name(known.case)} | {known.default_us:.1f} | {best:.1f} | {ratios[-1] - 1:.1%} |"
        )
    print(f"| {study.kernel}, geometric mean of {len(ratios)} | | | {geometric_mean(ratios) - 1:.1%} |")
    return geometric_mean(ratios) - 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["fit", "held-out"])
    parser.add_argument("--device", default="NVIDIA")
    parser.add_argument("--budget", type=int, default=RULE_BUDGET, help="configurations for each case")
    parser.add_argument(
        "--processes", type=int, default=min(15, os.cpu_count() or 1), help="each takes 4 GiB on the GPU"
    )
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each study, with all its trials, here")
    parser.add_argument("--fit", type=Path, metavar="FOLDER", help="for held-out: begin with this fit's shortlists")
    options = parser.parse_args()
    provide("glslc", "vulkan", *["lavapipe"] * ("llvmpipe" in options.device))
    device, *_ = select_devices([options.device])
    if device.pool.vendor == "NVIDIA":
        from benchmarks import vendor_peers

        vendor_peers.configure()  # It keeps the card at its full clock.

    selection = Selection(only=[f"{kernel}/tuned" for kernel in HELD_OUT])
    request = TuneRequest(commit="", selection=selection, rule=True, budget=options.budget)
    suite = without_rules(SUITE) if options.task == "fit" else SUITE
    studies = [study for study in new_studies(suite, [device.pool], request) if isinstance(study, RuleStudy)]
    if options.task == "held-out":
        studies = [held_out(study, request, options.fit) for study in studies]
    with device_lock(device), QuickTrials(device, options.processes) as trials, ThreadPoolExecutor() as threads:
        studies = list(threads.map(lambda study: search(suite, study, request, trials, options.save), studies))
    for study in studies:
        print(f"# {study.kernel}:", *study.remarks, *outcome.entry(study).dropped)
    if options.task == "held-out":
        print("| layer | the rule, µs | the best found, µs | loss |\n| --- | --- | --- | --- |")
        return int(max([print_losses(study) for study in studies]) > MOST_LOSS)
    studies = [learnt(suite, study, request) for study in studies]
    for study in studies:
        print(f"\n# {study.kernel} on {device.pool.label}, {device.pool.driver}: {study.loss}\n{study.override}")
    return int(not all(study.override for study in studies))


if __name__ == "__main__":
    sys.exit(main())
