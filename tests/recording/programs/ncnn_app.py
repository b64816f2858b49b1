"""Runs a small ncnn network on the GPU, and prints its time as benchncnn does."""

import struct
import sys
import tempfile
import time
from pathlib import Path

import ncnn
import numpy as np

NETWORK = """7767517
3 3
Input data 0 1 data 0=16 1=16 2=4
Convolution conv 1 1 data conv 0=4 1=1 6=16
Sigmoid out 1 1 conv out
"""

rng = np.random.default_rng()
network = ncnn.Net()
network.opt.use_vulkan_compute = True
network.set_vulkan_device(0)
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "param").write_text(NETWORK)
    Path(folder, "weights").write_bytes(struct.pack("<I", 0) + rng.random(16, "f4").tobytes())
    network.load_param(f"{folder}/param")
    network.load_model(f"{folder}/weights")
data, start = rng.random((4, 16, 16), "f4"), time.perf_counter()
for _ in range(4):
    with network.create_extractor() as extractor:
        extractor.input("data", ncnn.Mat(data))
        extractor.extract("out")
milliseconds = 250 * (time.perf_counter() - start)
print(f"tiny  min = {milliseconds:.2f}  max = {milliseconds:.2f}  avg = {milliseconds:.2f}", file=sys.stderr)
network.clear()
ncnn.destroy_gpu_instance()
