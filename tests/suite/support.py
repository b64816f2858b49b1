"""These helpers write small suites to disk, and make pools to plan them for."""

import subprocess
from pathlib import Path

from vkfarm.git.tree import FolderTree
from vkfarm.model.device import Capabilities, Pool
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare

MANIFEST = """\
[kernels.gemm]
shader = "gemm.comp"
defines = { TILE = 8 }
buffers = [                                   # set 0, in binding order
  { name = "a", dtype = "f32", shape = ["M", "K"] },
  { name = "b", dtype = "f32", shape = ["K", "N"] },
  { name = "c", dtype = "f32", shape = ["M", "N"], output = true },
]
push_constants = ["M", "N", "K"]              # 32-bit integers, unless marked otherwise
groups = ["ceil(N / TILE)", "ceil(M / TILE)"]
reference = "einsum('mk,kn->mn', a, b)"       # without it, head is checked against base's output
flops = "2 * M * N * K"
cases = [{ M = 64, N = 64, K = 64 }, { M = 33, N = 17, K = 129 }]
"""
SHADER = """\
#version 450
layout(local_size_x = TILE, local_size_y = TILE) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
layout(push_constant) uniform Sizes { uint M, N, K; };
void main() {
    uint row = gl_GlobalInvocationID.y, column = gl_GlobalInvocationID.x;
    if (row >= M || column >= N) return;
    float total = 0;
    for (uint k = 0; k < K; k++) total += a[row * K + k] * b[k * N + column];
    c[row * N + column] = total;
}
"""
GEMM = {"vkfarm.toml": MANIFEST, "gemm.comp": SHADER}
EDITED = SHADER.replace("total = 0", "total = 1")
SQUARE, ODD = "gemm/default/M=64,N=64,K=64", "gemm/default/M=33,N=17,K=129"

LIMITS = {
    "maxComputeWorkGroupInvocations": 1024,
    "maxComputeWorkGroupSize[2]": 64,
    "maxComputeWorkGroupCount[0]": 65535,
    "maxComputeSharedMemorySize": 32768,
    "maxStorageBufferRange": 1 << 27,
    "maxPushConstantsSize": 128,
    "maxImageDimension2D": 4096,
}


def make_pool(vendor="Acme", software=False, **capabilities):
    """Return an imaginary pool, since planning reads only its description."""
    defaults = {"api_version": (1, 3), "subgroup_size": 32, "subgroup_operations": ("basic",), "limits": LIMITS}
    offered = Capabilities(**defaults | capabilities)
    return Pool(vendor=vendor, name="Test device", driver="test", os="Linux", software=software, capabilities=offered)


POOL = make_pool()


def write(root: Path, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def git(root, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", root, *identity, *arguments], text=True).strip()


def commit(root, files, *options):
    git(write(root, files), "init", "-q", *options)
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Change")
    return git(root, "rev-parse", "HEAD")


def gemm(old="", new="", *, add="", shader=SHADER):
    """Return the example suite with one edit of its manifest."""
    assert old in MANIFEST
    return {"vkfarm.toml": MANIFEST.replace(old, new) + add, "gemm.comp": shader}


def small(declarations="", body="out_[0] = 1;", keys="", buffers="", local="local_size_x = 1"):
    """Return a suite with one kernel and one output, around the lines that a test is about."""
    shader = f"""#version 450
{declarations}
layout({local}) in;
layout(binding = 0) buffer Out {{ float out_[]; }};
void main() {{ {body} }}
"""
    groups = "" if "groups =" in keys else "groups = [1]"
    flags = "" if "flags =" in keys else "flags = []"  # This needs one build in place of two.
    manifest = f"""[kernels.k]
shader = "k.comp"
buffers = [{{ name = "out", dtype = "f32", shape = [4], output = true }}, {buffers}]
{groups}
{flags}
{keys}
"""
    return {"vkfarm.toml": manifest, "k.comp": shader}


class SuiteFactory:
    """The factory writes suites that are given as files, and plans them."""

    def __init__(self, root):
        self.root = root
        self._count = 0

    def tree(self, files):
        self._count += 1
        return FolderTree(write(self.root / f"tree {self._count} é", files))

    def prepare(self, base, head, pools=(POOL,), selection=None, kind="compare", **options):
        before = None if base is None or kind == "bench" else self.tree(base)
        return prepare(RunInputs(before, self.tree(head), **options), pools, selection or Selection(), kind)

    def work(self, base, head, pool=POOL, **options):
        return self.prepare(base, head, [pool], **options).work[pool.key]

    def arm(self, base, head, **options):
        work = self.work(base, head, **options)
        assert work.measurements, work.results
        return work.measurements[0].arms[0]

    def plan(self, files, **options):
        return self.arm(None, files, **options).plan

    def result(self, base, head, **options):
        work = self.work(base, head, **options)
        assert not work.measurements
        return work.results[0]

    def refusal(self, files, verdict="failed", **options):
        result = self.result(None, files, **options)
        assert result.verdict == verdict, result.detail
        return result.detail
