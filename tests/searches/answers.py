"""Results worked out from a formula, for tests of what a search does with them."""

from vkfarm.model.result import Result, Verdict


def compared(benchmark, base_us, head_us, threshold=0.01, **more):
    change = head_us / base_us - 1
    verdict = "slower" if change > threshold * 0.75 else "faster" if change < -threshold * 0.75 else "same"
    figures = {"change": change, "interval": (change - threshold / 5, change + threshold / 5), "threshold": threshold}
    return Result(benchmark=benchmark, verdict=verdict, base_us=base_us, head_us=head_us, **figures, **more)


def answer(measurement, cost):
    """`cost` gives a plan's time, or the verdict on its fault."""
    first = cost(measurement.plans[0])
    for arm in measurement.arms:
        time, plan = cost(arm.plan), arm.plan.digest
        for name in arm.benchmarks:
            if isinstance(time, Verdict):
                yield Result(benchmark=name, verdict=time, head_plan=plan, detail="planted")
            elif measurement.base:
                statistics = {"base_statistics": {"VGPRs": 8}, "head_statistics": {"VGPRs": 9}}
                yield compared(name, first, time, head_plan=plan, **statistics)
            else:
                change = None if arm is measurement.arms[0] or isinstance(first, Verdict) else time / first - 1
                yield Result(benchmark=name, verdict="new", head_us=time, change=change, head_plan=plan)
