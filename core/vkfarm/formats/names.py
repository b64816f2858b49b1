"""Other tools' names for their rows, as benchmarks."""

import re

from vkfarm.model.benchmark import DEFAULT

_CALL = re.compile(r"([^()/]+)\((.*)\)")
_PARAMETER = re.compile(r"(?:^|,)(\w+)=")


def benchmark_name(name: str) -> str:
    """`OP(params)` and `OP/params` become `OP/default/params`, and a bare `OP` becomes `OP/default`."""
    call = _CALL.fullmatch(name)
    kernel, case = call.groups() if call else name.strip("/").partition("/")[::2]
    return "/".join(filter(None, [kernel or "unnamed", DEFAULT, case]))


def parameters(benchmark: str) -> dict[str, str]:
    """The case of `OP/default/a=1,b=[2,3]`, by name. Empty if the case has another form."""
    before, *parts = _PARAMETER.split("".join(benchmark.split("/", 2)[2:]))
    return {} if before else dict(zip(parts[::2], parts[1::2], strict=True))
