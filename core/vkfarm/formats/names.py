"""The translation of other tools' row names into benchmark names."""

import re
from collections.abc import Mapping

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


def with_parameters(name: str, added: Mapping[str, str], without: str = "", call: bool = False) -> str:
    """Return a row's name with more parameters, or one fewer. With `call`, a bare name gets them in brackets."""
    benchmark = benchmark_name(name)
    own = parameters(benchmark)
    if not added and without not in own:
        return name
    kept = [f"{key}={value}" for key, value in {**own, **added}.items() if key != without]
    case = ",".join(kept) if own or not benchmark.case else f"{benchmark.case}/{','.join(kept)}"
    return f"{benchmark.kernel}({case})" if call or _CALL.fullmatch(name) else f"{benchmark.kernel}/{case}"


def row_name(benchmark: BenchmarkName, format: str) -> str:
    """Return the name under which a tool prints a benchmark. This is the inverse of `benchmark_name`."""
    if format in ("test-backend-ops", "llama-bench"):
        return f"{benchmark.kernel}({benchmark.case})"
    return "/".join(filter(None, [benchmark.kernel, benchmark.case]))
