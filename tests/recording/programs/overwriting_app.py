"""Binds half of a buffer. As head, it also writes to the other half: `overwriting_app.py DEVICE_FILE base|head`."""

import json
import sys
from pathlib import Path

import numpy as np

from tests.engines.work import held, step, work
from vkfarm.model.device import Device
from vkfarm.model.plan import Binding
from vkfarm_worker.engines.selection import Engines

WRITING = """
layout(local_size_x = 128) in;
layout(binding = 0) buffer Y { uint y[]; };
void main() { if (gl_LocalInvocationIndex < %d) y[gl_LocalInvocationIndex] = 7; }"""

engines = Engines(Device.model_validate_json(Path(sys.argv[1]).read_bytes()))
writing = step(WRITING % (65 if sys.argv[2] == "head" else 64), bindings=(Binding(binding=0, buffer="y", size=256),))
with work([held("y", np.zeros(128, "u4"))], writing).on(engines.vulkan) as loaded:
    loaded.time(4)
print(json.dumps({"timings": [{"name": "row", "us": 1}]}))
engines.close()
