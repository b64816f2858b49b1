"""Binds two adjacent ranges of one buffer. Its second row reads past the end of the first range."""

import json
import sys
from pathlib import Path

import numpy as np

from tests.engines.work import bits, held, step, work
from vkfarm.model.device import Device
from vkfarm.model.plan import Binding
from vkfarm_worker.engines.selection import Engines

READING = """
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) buffer Y { uint y[]; };
layout(push_constant) uniform P { uint place; };
void main() { y[0] = x[place]; }"""
BINDINGS = (Binding(binding=0, buffer="both", size=256), Binding(binding=1, buffer="both", offset=256))

engines = Engines(Device.model_validate_json(Path(sys.argv[1]).read_bytes()))
for name, place in (("within", 5), ("beyond", 70)):
    reading = step(READING, bindings=BINDINGS, push_constants=bits("I", place))
    with work([held("both", np.arange(1, 129, dtype="u4"))], reading).on(engines.vulkan) as loaded:
        loaded.time(4)
    print(json.dumps({"timings": [{"name": name, "us": 1}]}))
engines.close()
