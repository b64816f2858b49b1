import subprocess
import sys
from pathlib import Path

SAMPLE = """
import pytest
from tests.fixtures.skips import skip_here

@pytest.fixture(scope="session")
def gpu(): skip_here("no GPU")
def test_gpu(gpu): pass
def test_gpu_again(gpu): pass
def test_program(): pytest.skip("not installed")
@pytest.mark.skipif(True, reason="not installed")
def test_marked(): pass
"""


def test_only_expected_skips_pass(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.fixtures.skips", "--fail-on-skip"]
    command += ["--continue-on-collection-errors", "--rootdir", tmp_path, tmp_path]
    outcome = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "1 failed, 2 skipped, 2 errors" in outcome.stdout
