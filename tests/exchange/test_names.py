"""A row has one name, whether it was pasted or a harness printed it."""

import json

import pytest

from tests.exchange.samples import ops, own
from tests.exchange.test_threads import LLAMA, llama
from tests.fixtures.history import spin
from vkfarm.exchange.pasted import compare
from vkfarm.exchange.run_file import RunFile
from vkfarm.formats import read
from vkfarm.formats.tools.llama_command import as_printed_by
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.store import reports, schema
from vkfarm_coordinator import merging
from vkfarm_coordinator.harness.routes import HarnessUpload, keep

HARNESS = '[harnesses.{}]\nbuild = "true"\nrun = "true"\nformat = "{}"\npaths = ["src"]\n'
TEXTS = {
    "test-backend-ops": lambda us: ops([us]),
    "vkfarm": lambda us: own({"name": "sum/64", "us": us}, {"name": "copy", "us": us}),
}


@pytest.fixture
def repo(client, history):
    history.commit(spin())
    history.commit({"README": "Words"}, "Add words")
    client.call("POST", "/api/repos", {"name": "kernels", "url": str(history.path)})


def harness_names(format):
    return {BenchmarkName.of("own", case=row.name) for row in read(TEXTS[format](1)).rows}


def names(report):
    return {result.benchmark for _, result in report.results()}


@pytest.mark.parametrize(("format", "harness_first"), [("test-backend-ops", True), ("vkfarm", False)])
def test_a_paste_takes_the_name_of_the_harness(repo, cli, client, context, tmp_path, format, harness_first):
    files = tmp_path / "before.txt", tmp_path / "after.txt"
    for path, us in zip(files, (100, 125), strict=True):
        path.write_text(TEXTS[format](us))
    command = ("import", *files, "--repo", "kernels", "--head", "main", "--json")
    if not harness_first:
        assert not names(client.report(cli(*command).json["run"])) & harness_names(format)
    keep(HarnessUpload(file=HARNESS.format("own", format)), context)
    outcome = cli(*command)
    assert names(client.report(outcome.json["run"])) == harness_names(format)
    assert ("already has" in outcome.err) != harness_first


def test_the_migration_joins_stored_pastes_to_the_rows_of_a_harness(repo, database):
    with database.transaction() as connection:
        runs = {}
        for format, text in TEXTS.items():
            pasted = RunFile.of(compare(read(text(100)), read(text(125))))
            runs[format] = merging.merge(connection, pasted, "kernels", "imported").run
            [part] = pasted.pools
            printed = sorted(harness_names(format) - {"own/default/copy"})
            fields = {"benchmark": printed[0], "engine": "command", "conditions": {}}
            part = part.model_copy(update={"results": (part.results[0].model_copy(update=fields),)})
            merging.merge(connection, RunFile(pools=(part,)), "kernels", "imported")
        connection.execute(schema.migrations()[17])
        assert names(reports.report(connection, runs["test-backend-ops"])) == harness_names("test-backend-ops")
        stored = reports.report(connection, runs["vkfarm"])
        assert {result.benchmark: result.head_us for _, result in stored.results()} == {
            "own/default/sum/64": 125,
            "copy/default": 125,
        }


@pytest.mark.parametrize(
    ("options", "modes", "joins"), [("", [0], True), ("-fa 0,1", [0, 1], True), ("-fa 1", [1], False)]
)
def test_a_markdown_paste_joins_a_json_harness_that_has_its_settings(
    repo, cli, client, context, tmp_path, options, modes, joins
):
    files = tmp_path / "before.md", tmp_path / "after.md"
    for path, rate in zip(files, (100, 80), strict=True):
        path.write_text(LLAMA + llama(rate))
    record = {"model_type": "tiny 1B", "n_gpu_layers": 99, "n_prompt": 512, "avg_ts": 100}
    printed = read(json.dumps([{**record, "flash_attn": bool(mode)} for mode in modes])).rows[0]
    harness = HARNESS.format("own", "llama-bench").replace('run = "true"', f'run = "llama-bench -o json {options}"')
    keep(HarnessUpload(file=harness), context)
    run = cli("import", *files, "--repo", "kernels", "--head", "main", "--json").json["run"]
    assert (names(client.report(run)) == {BenchmarkName.of("own", case=printed.name)}) == joins


@pytest.mark.parametrize(
    ("run", "case", "joined"),
    [
        ("llama-bench -p 512", "model=tiny", "model=tiny,ngl=99"),
        ("llama-bench -fa 0,1 -ub 256,512", "model=tiny,n_ubatch=256,fa=1", "model=tiny,ngl=99,n_ubatch=256,fa=1"),
        ("llama-bench -fa 1", "model=tiny", "model=tiny"),
        ("llama-bench", "model=tiny,fa=1", "model=tiny,fa=1"),
        ("llama-bench -o json", "model=tiny,ngl=-1", "model=tiny"),
        ("llama-bench -o json -ngl 10", "model=tiny,ngl=-1", "model=tiny,ngl=-1"),
        ("./bench.sh", "model=tiny", "model=tiny"),
    ],
)
def test_a_row_takes_the_name_of_a_harness_that_prints_the_other_form_with_its_settings(run, case, joined):
    assert as_printed_by(run, BenchmarkName.of("pp512", case=case)) == BenchmarkName.of("pp512", case=joined)
