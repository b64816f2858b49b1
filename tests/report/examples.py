"""One made-up report for each kind of comment. Their texts are in the folder `comments`."""

from tests.fixtures.store import answers, pool, report, result
from vkfarm.git.repository import Commit
from vkfarm.report.model import Acceptance

NVIDIA, AMD, INTEL = pool("NVIDIA"), pool("AMD"), pool("Intel")
SOFT = pool("Mesa", "llvmpipe (256 bits)", software=True)
SMALL, LARGE = "conv2d/default/K=64", "conv2d/default/K=512"
RUN = {
    "run": 7,
    "head": Commit(hash="1a2b3c4" + "0" * 33, subject="Load only if in range"),
    "base": Commit(hash="5d6e7f8" + "0" * 33),
}


def timed(change, benchmark=SMALL, **more):
    verdict = "slower" if change > 0.01 else "faster" if change < -0.01 else "same"
    figures = {
        "change": change,
        "interval": (change - 0.003, change + 0.003),
        "base_us": 100,
        "head_us": 100 + 100 * change,
    }
    return result(verdict, benchmark, **figures | more)


def split(of, small, large, *more):
    sides = {"undo": {"defines": {"LOAD": 0}}, "base_plan": "old", "head_plan": "new"}
    own = timed(small, **sides), timed(large, LARGE, **sides)
    return answers(of, *own, timed(0.001, "gemm/default/M=64"), result("unchanged", "gemm/default/M=8"), *more)


def third(change):
    return [
        timed(change, name.replace("default", "hoisted"), base_plan="old", head_plan="third") for name in (SMALL, LARGE)
    ]


LOG = "conv2d.comp:41: error: 'tile' : undeclared identifier\n1 error generated."
REPORTS = {
    "vendors_disagree": report(split(NVIDIA, -0.08, -0.12), split(AMD, 0.09, 0.24), split(INTEL, 0.05, 0.002), **RUN),
    "variant_loses_nowhere": report(
        split(NVIDIA, -0.08, -0.12, *third(-0.07)), split(AMD, 0.09, 0.24, *third(0.002)), **RUN
    ),
    "new_variant": report(
        *(
            answers(
                of,
                *(result("unchanged", name, base_plan="old", head_plan="old") for name in (SMALL, LARGE)),
                *third(change),
            )
            for of, change in ((NVIDIA, -0.07), (AMD, 0.09))
        ),
        **RUN,
    ),
    "no_override": report(answers(NVIDIA, timed(-0.08)), answers(AMD, timed(0.09)), **RUN),
    "faults": report(
        answers(NVIDIA, result("failed", LARGE, detail=LOG), timed(-0.08)),
        answers(
            AMD, result("failed", LARGE, detail=LOG), result("wrong", SMALL, detail="y: 12 of 4,096 elements differ")
        ),
        **RUN,
    ),
    "incomplete": report(
        answers(
            NVIDIA,
            timed(-0.08),
            result("undecided", LARGE, change=0.004, interval=(-0.01, 0.018)),
            result("removed", "gemm/default/M=64", coverage_lost=True),
        ),
        answers(AMD, state="missing", expected=3),
        uncovered=("src/host_side.cpp",),
        notes=("Base has no vkfarm.toml, so it uses head's.",),
        **RUN,
    ),
    "running": report(answers(NVIDIA, timed(-0.08)), answers(AMD, state="running", expected=1), state="running", **RUN),
    "known_fault": report(
        answers(AMD, timed(0.001), result("unchanged", LARGE, conditions={"last_verdict": "wrong"})), **RUN
    ),
    "accepted": report(answers(AMD, timed(0.09)), **RUN),
    "elsewhere": report(
        answers(NVIDIA, timed(-0.08), source="recorded"),
        answers(AMD, timed(0.09, interval=None), source="imported"),
        **RUN,
    ),
    "refused": report(state="refused", error="vkfarm.toml: kernels.gemm.shadr: unknown key", **RUN),
    "cancelled": report(state="cancelled", **RUN),
    "local": report(answers(SOFT, timed(-0.3)), source="local", revision="the working tree", base=RUN["base"]),
    "bench": report(
        answers(
            SOFT,
            result("new", SMALL, head_us=100, flops=2e6),
            result("new", "conv2d/tiled/K=64", head_us=80, flops=2e6, change=-0.2, interval=(-0.21, -0.19)),
            result("unsupported", "conv2d/cooperative/K=64"),
        ),
        kind="bench",
        head=RUN["head"],
    ),
}
ACCEPTANCES = {"accepted": Acceptance(author="octocat", reason="It fixes an out-of-range read")}
