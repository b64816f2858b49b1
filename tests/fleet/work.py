"""These runs have made-up jobs, for tests that measure nothing."""

from datetime import timedelta

from typer.testing import CliRunner

from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Pass, Plan
from vkfarm.model.record import digest
from vkfarm.model.run import Priority, Request
from vkfarm.net.join_token import JoinToken
from vkfarm.store import jobs, runs
from vkfarm_cli.main import app

LEASE = timedelta(minutes=5)
BENCHMARK = "gemm/default/M=64"
MODULE = b"stands for SPIR-V"


def queue(database, pool, priority=Priority.INTERACTIVE):
    """Return a run of one job with one benchmark, and that job."""
    plan = Plan(buffers=(), passes=(Pass(spirv=digest(MODULE), bindings=(), groups=(1, 1, 1)),))
    job = ShaderJob(
        measurements=(Measurement(arms=(Arm(benchmarks=(BENCHMARK,), plan=plan),), threshold=0.1),), comparisons=1
    )
    with database.transaction() as connection:
        run = runs.create(connection, Request(commit="main"), priority)
        runs.mark_planned(connection, run, [], [])
        runs.expect(connection, run, pool.key, 1)
        jobs.add_modules(connection, {digest(MODULE): MODULE, digest(b"another job's"): b"another job's"})
        jobs.add(connection, run, pool.key, priority, [job])
        return run, connection.execute("SELECT id FROM jobs WHERE run = %s", [run]).fetchone()["id"]


def command(*arguments):
    """Run a command and return what it prints, or raise its error."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def add(name, *options):
    """Add a worker, and return its join token."""
    return JoinToken.decode(command("worker", "add", name, *options).split()[0].removeprefix("VKFARM_JOIN="))
