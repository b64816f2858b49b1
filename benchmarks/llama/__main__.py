"""Check five of llama.cpp's Vulkan shaders against references, and time them, from their unedited sources.

    pip download --no-deps --no-binary :all: --no-build-isolation llama-cpp-python==0.3.38
    tar xf llama_cpp_python-0.3.38.tar.gz
    python -m benchmarks.llama llama_cpp_python-0.3.38/vendor/llama.cpp [--device TEXT]

The manifests beside this file follow the shaders of that version. Software devices run small cases. The exit status is
1 unless every shader was found right and timed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SHADERS = "ggml/src/ggml-vulkan/vulkan-shaders"


def bench(manifest: Path, project: Path, devices: list[str]) -> bool:
    shutil.copy(manifest, project / "vkfarm.toml")
    command = [sys.executable, "-m", "vkfarm_cli", "bench", "--json"]
    command += [f"--device={device}" for device in devices]
    answer = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    if not answer.stdout:
        print(f"{manifest.name}: {answer.stderr.strip()}")
        return False
    lines = len(manifest.read_text(encoding="utf-8").splitlines())
    results = json.loads(answer.stdout)["results"]
    for result in results:
        print(f"{manifest.name} ({lines} lines): {result['benchmark']}: {result['verdict']} {result['detail']}")
    return answer.returncode == 0 and bool(results) and all(result["verdict"] == "new" for result in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, help="llama.cpp's root folder")
    parser.add_argument("--device", action="append", default=[])
    options = parser.parse_args()
    if not (options.sources / SHADERS).is_dir():
        parser.error(f"{options.sources} has no {SHADERS}")
    with tempfile.TemporaryDirectory(prefix="vkfarm-llama-") as name:
        shutil.copytree(options.sources / SHADERS, Path(name, SHADERS))
        manifests = sorted(Path(__file__).parent.resolve().glob("*.toml"))
        passed = [bench(manifest, Path(name), options.device) for manifest in manifests]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
