"""Measure how planning grows with the suite and with the repository.

    python -m benchmarks.planning

Each figure is the median of several fresh processes, which plan a commit that changes no kernel for one pool with a
warm build cache. Memory is the process's peak. The exit status is 1 if a target is missed.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vkfarm.git.tree import GitTree
from vkfarm.model.device import Capabilities, Pool
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare

REPEATS = 5
CASES_IN_A_KERNEL = 50
POOL = Pool(vendor="None", name="Planning only", driver="none", os="Linux", capabilities=Capabilities(subgroup_size=32))
SHADER = """#version 450
layout(local_size_x = TILE, local_size_y = TILE) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
layout(push_constant) uniform Sizes { uint M, N, K; };
void main() {
    uvec2 at = gl_GlobalInvocationID.xy;
    if (at.y >= M || at.x >= N) return;
    float total = %d;
    for (uint k = 0; k < K; k++) total += a[at.y * K + k] * b[k * N + at.x];
    c[at.y * N + at.x] = total;
}
"""
KERNEL = """[kernels.gemm%(number)d]
shader = "shaders/gemm%(number)d.comp"
defines = { TILE = 8 }
buffers = [
  { name = "a", dtype = "f32", shape = ["M", "K"] },
  { name = "b", dtype = "f32", shape = ["K", "N"] },
  { name = "c", dtype = "f32", shape = ["M", "N"], output = true },
]
push_constants = ["M", "N", "K"]
groups = ["ceil(N / TILE)", "ceil(M / TILE)"]
reference = "a @ b + %(number)d"
flops = "2 * M * N * K"
cases = [%(cases)s]
"""


def make_repository(path: Path, benchmarks: int, other_files: int) -> Path:
    """Make two commits that differ in a comment of the manifest, so that both manifests have to be read."""
    cases = ", ".join(f"{{ M = {size}, N = 64, K = 64 }}" for size in range(1, CASES_IN_A_KERNEL + 1))
    numbers = range(benchmarks // CASES_IN_A_KERNEL)
    manifest = "".join(KERNEL % {"number": number, "cases": cases} for number in numbers)
    files = {"vkfarm.toml": manifest} | {f"shaders/gemm{number}.comp": SHADER % number for number in numbers}
    files |= {f"source{number % 500}/file{number}.c": str(number) for number in range(other_files)}
    stream = ""
    for changes in (files, {"vkfarm.toml": manifest + "# A comment.\n"}):
        stream += "commit refs/heads/main\ncommitter Benchmark <benchmark@example.com> 0 +0000\ndata 0\n"
        stream += "".join(f"M 644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in changes.items())
    subprocess.run(["git", "init", "-q", "--bare", path], check=True)
    subprocess.run(["git", "-C", path, "fast-import", "--quiet"], input=stream.encode(), check=True)
    return path


def plan_once(repository: Path) -> None:
    start = time.perf_counter()
    with GitTree(repository, "main~1") as base, GitTree(repository, "main") as head:
        work = prepare(RunInputs(base, head), [POOL], Selection(), kind="compare").work[POOL.key]
    seconds = time.perf_counter() - start
    unchanged = sum(result.verdict == "unchanged" for result in work.results)
    # getrusage would not do, since its peak starts at that of the parent process.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([seconds, int(peak) / 1024, unchanged]))


def measure(folder: Path, benchmarks: int, other_files: int) -> tuple[float, float]:
    repository = make_repository(folder / f"{benchmarks}-{other_files}.git", benchmarks, other_files)
    environment = os.environ | {"VKFARM_CACHE": str(folder / "cache")}
    command = [sys.executable, __file__, str(repository)]
    _cold, *runs = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(REPEATS + 1)]
    assert all(unchanged == benchmarks for _, _, unchanged in runs), runs
    seconds, memory = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
    print(f"{benchmarks:>6,} benchmarks, {other_files:>6,} other files: {seconds:6.3f} s, {memory:4.0f} MiB")
    return seconds, memory


def main() -> int:
    from vkfarm_cli.toolchain.provision import provide  # The measured processes do not import it.

    provide("glslc")
    with tempfile.TemporaryDirectory() as name:
        sizes = ((1000, 50), (10_000, 50), (50, 50), (50, 50_000))
        thousand, ten_thousand, small, large = (measure(Path(name), *size) for size in sizes)
    rows = [
        ("1,000 unchanged benchmarks, s", thousand[0], 1),
        ("10,000 against 1,000, time", ten_thousand[0] / thousand[0], 12),
        ("10,000 benchmarks, MB", ten_thousand[1] * 1.048576, 500),
        ("50,000 files against 50, time", large[0] / small[0], 2),
    ]
    for label, figure, target in rows:
        print(f"{label:<32}{figure:8.2f}  target {target:<4} {'met' if figure <= target else 'MISSED'}")
    return int(any(figure > target for _, figure, target in rows))


if __name__ == "__main__":
    if sys.argv[1:]:
        plan_once(Path(sys.argv[1]))
    else:
        sys.exit(main())
