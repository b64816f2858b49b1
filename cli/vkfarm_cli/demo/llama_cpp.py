"""The figures of a real change that one vendor gained by and another lost by: llama.cpp's pull request 15056."""

from typing import NamedTuple

from vkfarm.exchange import pasted
from vkfarm.formats import Reading, Row, Section
from vkfarm.report.model import Report

CREDIT = (
    "These are imported measurements of llama.cpp's shader, and not of vkfarm's kernels. The RX 470's are the first "
    "five rows that a contributor posted in https://github.com/ggml-org/llama.cpp/pull/15056. The H200's were taken "
    "for vkfarm at that pull request's base (6c7a4411) and head (b54e48f4), with GGML_VK_DISABLE_COOPMAT2=1."
)
_SHARED = "type_kernel=f32,stride0=1,stride1=1,padding0=0,padding1=0,dilation0=1,dilation1=1,cwhn=0"


class Case(NamedTuple):
    """One row of `test-backend-ops perf`, with its microseconds before and after on each card."""

    input: str
    kernel: str
    flops: float
    h200: tuple[float, float]
    rx470: tuple[float, float] | None = None


CASES = (
    Case("19,19,256,16", "4,4,256,4096", 137.42e9, (4622.24, 4365.07), (61243.29, 76146.00)),
    Case("19,19,8,16", "4,4,8,128", 133.69e6, (10.13, 9.68), (98.58, 107.04)),
    Case("19,19,8,16", "4,4,8,130", 135.78e6, (13.54, 13.49), (161.76, 185.00)),
    Case("19,19,4,16", "2,2,4,4", 642.82e3, (3.19, 3.19), (19.62, 22.26)),
    Case("224,224,3,1", "3,3,3,8", 20.90e6, (8.57, 8.40), (79.41, 91.14)),
    Case("224,224,1,1", "2,2,1,8", 2.78e6, (8.47, 8.41)),
    Case("224,224,1,8", "2,2,1,8", 22.28e6, (27.22, 26.00)),
    Case("58,58,32,1", "3,3,32,64", 115.40e6, (12.55, 12.74)),
    Case("58,58,32,8", "3,3,32,64", 923.24e6, (51.64, 50.58)),
    Case("16,16,128,8", "3,3,128,512", 1.85e9, (100.91, 99.66)),
)


def report() -> Report:
    """Judge the figures as `vkfarm import` judges any paste."""
    judged = pasted.compare(_reading(0), _reading(1))
    return judged.model_copy(update={"notes": (CREDIT, *judged.notes)})


def _reading(side: int) -> Reading:
    def row(case: Case, times: tuple[float, float]) -> Row:
        name = f"CONV_2D(ne_input=[{case.input}],ne_kernel=[{case.kernel}],{_SHARED})"
        return Row(name=name, us=times[side], flops=case.flops)

    h200 = Section(device="NVIDIA H200", driver="580.178.04", rows=tuple(row(case, case.h200) for case in CASES))
    rx470 = Section(device="AMD RX 470", rows=tuple(row(case, case.rx470) for case in CASES if case.rx470))
    return Reading(format="test-backend-ops", sections=(h200, rx470))
