"""cuBLAS, cuDNN and plain CUDA reads are timed here, through PyTorch in CUDA graphs. This needs `torch` and `cupy`.

Inputs are uniform in [-1, 1], like the suite's, because the data changes the power that a card draws.
"""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, product
from statistics import median

import cupy  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]

GRAPH_US = 2000
"""Launches are captured until a graph lasts this long, so that starting it costs the peer next to nothing."""
MOST_LAUNCHES = 256
REPLAYS = 15
COLD_COPIES = 4
SEARCHES = 4
"""cuDNN's search is noisy for small problems, and can settle on an algorithm that takes half as long again."""

READ = r"""
template <int AHEAD> __global__ void read_all(const int4 *__restrict__ data, int *sums) {
    const int4 *mine = data + (size_t)blockIdx.x * blockDim.x * AHEAD + threadIdx.x;
    int sum = 0;
    #pragma unroll
    for (int i = 0; i < AHEAD; i++) {
        const int4 word = __ldcs(mine + i * blockDim.x);
        sum += word.x + word.y + word.z + word.w;
    }
    if (sum == 0x7fffffff) sums[0] = sum;  // It never is, but the compiler cannot know.
}
"""


def configure() -> str:
    """Choose full precision and cuDNN's best algorithm, and return the libraries' versions."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.cuda.synchronize()  # This opens a CUDA context, which keeps the card at its full clock for both sides.
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"


def matmul_us(case: Mapping[str, int], half: bool = False) -> float:
    dtype = torch.float16 if half else torch.float32
    batch = [case["batch"]] if "batch" in case else []
    sides = ("MK", "NK" if case.get("TB") else "KN", "MN")
    a, b, c = (_uniform(*batch, case[rows], case[columns]).to(dtype) for rows, columns in sides)
    return _graph_us(partial(torch.bmm if batch else torch.mm, a, b.mT if case.get("TB") else b, out=c))


def conv2d_us(case: Mapping[str, int]) -> float:
    x = _uniform(case["N"], case["Cin"], case["H"], case["W"])
    w = _uniform(case["Cout"], case["Cin"], case["KH"], case["KW"])
    geometry = {name: case[name] for name in ("stride", "padding", "dilation") if name in case}
    launch = partial(torch.nn.functional.conv2d, x, w, **geometry)
    times = []
    for _ in range(SEARCHES):
        with ThreadPoolExecutor(1) as fresh:  # PyTorch keeps cuDNN's choice for each thread.
            times.append(fresh.submit(_graph_us, launch).result())
    return min(times)


def reads_us(size: int) -> dict[str, float]:
    """Time the ways to read `size` bytes. Launches take copies in turn, so each finds the cache full of another's."""
    copies = [torch.randint(-1000, 1000, (size // 4,), dtype=torch.int32, device="cuda") for _ in range(COLD_COPIES)]
    floats = cycle([_uniform(size // 4) for _ in range(COLD_COPIES)])
    addresses, sums = cycle([copy.data_ptr() for copy in copies]), cupy.zeros(1, cupy.int32)
    names = {ahead: f"read_all<{ahead}>" for ahead in (1, 2, 4, 8, 16)}
    module = cupy.RawModule(code=READ, name_expressions=list(names.values()))

    def read(threads: int, ahead: int) -> None:
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            blocks = size // (16 * threads * ahead)
            module.get_function(names[ahead])((blocks,), (threads,), (cupy.uint64(next(addresses)), sums))

    return {
        "torch.sum": _graph_us(lambda: next(floats).sum()),
        "CUDA read": min(_graph_us(partial(read, *shape)) for shape in product((256, 512, 1024), names)),
    }


def _uniform(*shape: int) -> torch.Tensor:
    return torch.empty(shape, device="cuda").uniform_(-1, 1)


def _graph_us(launch: Callable[[], object]) -> float:
    """Return the median time of one launch."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # cuDNN chooses its algorithm here.
            launch()
    torch.cuda.synchronize()
    launches = min(MOST_LAUNCHES, math.ceil(GRAPH_US / _replay_us(launch, COLD_COPIES, stream, replays=3)))
    return _replay_us(launch, COLD_COPIES * math.ceil(launches / COLD_COPIES), stream, REPLAYS)


def _replay_us(launch: Callable[[], object], launches: int, stream: torch.cuda.Stream, replays: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(launches):
            launch()
    times = []
    for _ in range(replays):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # The card is busy with this one while the timed one is queued.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / launches)
    return float(median(times))
