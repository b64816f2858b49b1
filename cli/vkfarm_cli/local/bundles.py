"""The exporting machine compiles a bundle, and a volunteer's machine measures it."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from vkfarm.errors import InputError, UnavailableError
from vkfarm.exchange.bundle import Bundle, BundledCompiler, RecordingCompiler
from vkfarm.exchange.profiles import profiles
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.planning.prepare import RunPlan
from vkfarm.report.model import Report
from vkfarm.shaders.compiler import Compiler
from vkfarm.shaders.languages.base import CompilerOutput
from vkfarm_cli.toolchain.provision import provide


def with_builds(bundle: Bundle, pools: Sequence[Pool]) -> Bundle:
    """Return the bundle with what the suite builds for these pools, and for the usual kinds of device."""
    provide("glslc")
    sources = [file for side in (bundle.base, bundle.head) if side for file in side.files.values() if file]
    manifests = [
        bundle.manifest or "",
        *(file.content.decode(errors="replace") for file in sources if file.path == bundle.suite),
    ]
    builds: dict[str, Future[CompilerOutput]] = {}
    faults = []
    for pool in [*pools, *profiles(manifests)]:
        try:
            bundle.prepare([pool], RecordingCompiler(builds))
        except InputError as error:  # A manifest need not serve every kind of device.
            faults.append(error)
    if faults and not builds:
        raise faults[0]
    outputs = {key: future.result() for key, future in builds.items() if not future.cancelled()}
    with Compiler() as compiler:
        return bundle.model_copy(update={"builds": outputs, "compiler": compiler.identity})


def measure(bundle: Bundle, wanted: Selection) -> Report:
    """Plan for this machine's devices as the farm would, and measure."""
    from vkfarm_cli.local.runner import local_devices, measure_prepared

    chosen = {name: value for name, value in wanted if value}
    bundle = bundle.model_copy(update={"selection": bundle.selection.model_copy(update=chosen)})
    devices = local_devices(bundle.selection)
    plan = prepare_for(bundle, [device.pool for device in devices])
    return Report(
        run=bundle.run,
        kind=bundle.kind,
        source="local",
        repo=bundle.repo,
        revision=bundle.head.commit.hash,
        head=bundle.head.commit,
        base=bundle.base.commit if bundle.base else None,
        notes=tuple(plan.notes),
        uncovered=bundle.uncovered,
        pools=measure_prepared(plan, devices),
    )


def prepare_for(bundle: Bundle, pools: Sequence[Pool]) -> RunPlan:
    """Plan the bundle. If it lacks a build, all are made here, so that base and head have the same compiler."""
    compiler = BundledCompiler(bundle)
    plan = bundle.prepare(pools, compiler)
    if not compiler.lacked_a_build:
        return plan
    print("The suite asks for builds on this machine that the bundle lacks; looking for glslc.", file=sys.stderr)
    try:
        provide("glslc")
        rebuilt = bundle.prepare(pools, Compiler())
    except (UnavailableError, InputError) as error:
        print(f"Those benchmarks are left out: {error}", file=sys.stderr)
        return plan
    note = f"The bundle lacked builds for the device, so its sources were compiled there, with {rebuilt.compiler}."
    return replace(rebuilt, notes=[*rebuilt.notes, note])
