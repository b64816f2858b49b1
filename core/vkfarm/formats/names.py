"""The translation of other tools' row names into benchmark names."""

import re

from vkfarm.model.benchmark import DEFAULT, BenchmarkName

_CALL = re.compile(r"([^()/]+)\((.*)\)")
_PARAMETER = re.compile(r"(?:^|,)(\w+)=")


def benchmark_name(name: str) -> BenchmarkName:
    """`OP(params)` and `OP/params` become `OP/default/params`, and a bare `OP` becomes `OP/default`."""
    call = _CALL.fullmatch(name)
    kernel, case = call.groups() if call else name.strip("/").partition("/")[::2]
    return BenchmarkName.of(kernel or "unnamed", DEFAULT, case or None)


def parameters(benchmark: BenchmarkName) -> dict[str, str]:
    """Return the parameters in a case such as `a=1,b=[2,3]`, or none if the case has another form."""
    before, *parts = _PARAMETER.split(benchmark.case)
    return {} if before else dict(zip(parts[::2], parts[1::2], strict=True))
