"""Made-up output in each tool's layout, and made-up run files. No figure here is a measurement."""

import json
from pathlib import Path

from tests.fixtures.store import answers, pool, result
from vkfarm.exchange.run_file import RunFile
from vkfarm.git.repository import Commit
from vkfarm.model.result import Samples

DATA = Path(__file__).parent / "data"
CARD = pool()


def ops_row(name, us):
    return f"  {name}:{' ' * 12}852 runs - {us:8.2f} us/run - 117.44 MFLOP/run - \x1b[1;34m  7.17 GFLOPS\x1b[0m\n"


def ops_section(index, name):
    return f"Backend {index + 1}/3: Vulkan{index}\n  Device description: {name}\n  Device memory: 8 MB (8 MB free)\n\n"


def ops(times, device=None):
    rows = "".join(ops_row(f"ADD(type=f32,ne=[{size},1])", us) for size, us in enumerate(times, 1))
    return (ops_section(0, device) if device else "") + rows


def own(*timings, **more):
    return json.dumps({"timings": timings, **more})


def slower(benchmark="spin/default/N=2048", change=0.25):
    samples = [Samples(base=(100.0, 101.0), head=(100 * (1 + change), 101 * (1 + change)))] * 3
    times = {"base_us": 100.0, "head_us": 100 * (1 + change), "interval": (change - 0.01, change + 0.01)}
    more = {"threshold": 0.01, "engine": "kp", "conditions": {"cache": "warm", "repeats": 4}}
    return result("slower", benchmark, change=change, samples=samples, **times, **more)


def run_file(*results, base="a" * 40, head="b" * 40, of=CARD, **more):
    commits = {
        name: Commit(hash=value, subject="From the file") for name, value in (("base", base), ("head", head)) if value
    }
    return RunFile(pools=[answers(of, *(results or [slower()]), source="local")], **commits, **more)
