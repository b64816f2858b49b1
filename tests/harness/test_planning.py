"""These tests cover the file of harnesses, what triggers one, and the source that it is given."""

import io
import tarfile

import pytest

from tests.fixtures.history import spin
from tests.fixtures.store import answers, pool, report
from tests.harness.support import file, harness, prepared, tasks, times, verdicts
from tests.harness.test_compare import Simulated
from vkfarm.errors import InputError
from vkfarm.git import snapshot
from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot, working_tree
from vkfarm.model.run import Selection
from vkfarm.report.headline import headline
from vkfarm.report.markdown import markdown
from vkfarm.report.policy import Colour, RunFacts, colour, exit_status
from vkfarm.sources.base import FleetView, PlanRequest
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.sources.harness.source import HarnessSource
from vkfarm_worker.runners.harness.compare import compare_programs
from vkfarm_worker.runners.harness.program import ProgramError

POOL = pool()


def work(history, base, head, **keys):
    return prepared(history, base, head, [POOL], **keys).work[POOL.key]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (file(chek="true"), "harnesses.own.chek: unknown key; did you mean 'check'"),
        (file(format="gbench"), "harnesses.own.format: 'gbench' is not a format: choose among"),
        (file(paths=[]), "harnesses.own.paths: it needs 1 or more"),
        (file(run=" "), "harnesses.own.run: a command cannot be empty"),
        (file(data=["/srv/models"]), "harnesses.own.data[0]: '/srv/models' is not allowed"),
        (file(environment={"A=B": "1"}), "cannot be set"),
        ("[harness.own]", "harness: unknown key; did you mean 'harnesses'"),
        ("", "harnesses: this key is missing"),
    ],
)
def test_a_fault_in_the_file_is_named(text, words):
    with pytest.raises(InputError) as caught:
        read_harnesses(text.encode(), "mine.toml")
    assert str(caught.value).startswith("mine.toml: ") and words in str(caught.value)


def test_a_file_saved_on_windows_reads_the_same():
    text = file().replace("build =", "#") + 'build = """\none\ntwo\n"""\n'
    assert read_harnesses(text.replace("\n", "\r\n").encode("utf-8-sig"), "") == read_harnesses(text.encode(), "")


def test_only_its_paths_and_its_own_table_trigger_a_harness(history):
    first, prose = history.commit(times(a=1)), history.commit({"README": "words"})
    changed = history.commit(times(a=2))
    quiet = prepared(history, first, prose, [POOL])
    assert (quiet.work[POOL.key].jobs, quiet.archives, quiet.comparisons) == ([], {}, 0)
    [untriggered], [task] = quiet.work[POOL.key].results, tasks(work(history, prose, changed))
    assert untriggered.verdict == "unchanged"
    assert untriggered.base_plan == untriggered.head_plan == task.whole("same")[0].base_plan
    assert task.base.plan != task.head.plan
    assert tasks(work(history, prose, changed, run="another"))[0].base.plan != task.base.plan
    assert tasks(work(history, first, prose, everything=True))


@pytest.mark.parametrize(
    ("keys", "edited", "is_named"),
    [
        ({"check": "out/verify --all"}, "src/verify.cpp", True),
        ({"check": "sh ./ci.sh"}, "ci.sh", True),
        ({"check": "python3 compare.py"}, "compare.py", True),
        ({"check": "ctest"}, "tests/data/expected.bin", True),
        ({"check": "make check"}, "src/GemmTest.cpp", True),
        ({"check": "out/verify gemm"}, "src/gemm.comp", False),
        ({"check": "out/verify"}, "src/fastest.cpp", False),
        ({"check_paths": ["golden"]}, "golden/sums", True),
        ({"check_paths": ["golden"]}, "tests/tokenizer.cpp", False),
    ],
)
def test_a_change_that_edits_its_own_check_is_not_green(history, keys, edited, is_named):
    base, head = history.commit(times(a=1) | {edited: "strict"}), history.commit(times(a=2) | {edited: "lax"})
    [task] = tasks(work(history, base, head, **keys))
    shown = report(answers(POOL, task.result("a", "same", gaps=task.gaps)))
    assert (colour(RunFacts(shown)), exit_status(shown)) == (Colour.YELLOW if is_named else Colour.GREEN, 0)
    assert ("check edited: own" in headline(shown), edited in markdown(shown)) == (is_named, is_named)


def test_an_edit_to_the_tests_alone_raises_no_alarm(history):
    base, head = history.commit(times(a=1)), history.commit({"tests/new.cpp": ""})
    assert [(result.verdict, result.gaps) for result in work(history, base, head).results] == [("unchanged", ())]


def test_paths_that_match_nothing_are_not_taken_for_no_change(history):
    [result] = work(history, history.commit(times(a=1)), history.commit(times(a=2)), paths=["scr"]).results
    assert result.coverage_lost and "match no file" in result.detail


def test_trigger_paths_are_covered_only_where_a_pool_runs_the_harness(history):
    base = history.commit({"vkfarm.toml": 'watch = ["src", "lib"]', **times(a=1)})
    head = history.commit({"lib/other.c": "", **times(a=2)})
    assert prepared(history, base, head, [POOL]).uncovered == ["lib/other.c"]
    elsewhere = prepared(history, base, head, [POOL], devices=["another vendor"])
    assert elsewhere.uncovered == ["lib/other.c", "src/times.json"]
    assert elsewhere.notes == ["The harness own did not run: it is only for another vendor."]


def test_only_chooses_among_kernels_and_harnesses(history):
    base, head = history.commit(spin("1") | times(a=1)), history.commit(spin("2") | times(a=2))

    def chosen(*only):
        found = work(history, base, head, only=only)
        return len(found.measurements), [task.only for task in tasks(found)]

    assert chosen() == (1, [()])
    assert chosen("spin") == (1, [])
    assert chosen("spin", "own/default/BM/64") == (1, [("own/default/BM/64",)])
    assert chosen("*BM*") == (0, [("*BM*",)])
    with pytest.raises(InputError, match="did you mean 'own'"):
        chosen("owm")


def test_a_commit_cannot_drop_the_manifest_or_take_a_harnesss_name(history):
    base = history.commit(spin() | times(a=1))
    renamed = history.commit({"vkfarm.toml": spin()["vkfarm.toml"].replace("kernels.spin", "kernels.own")})
    with pytest.raises(InputError, match="the kernel own has the name of a harness"):
        work(history, base, renamed)
    with pytest.raises(InputError, match="no such manifest"):
        work(history, base, history.commit({"vkfarm.toml": None}))


def test_too_large_a_source_fails_the_harness_alone(history, monkeypatch):
    monkeypatch.setattr(snapshot, "SOURCE_BYTES", 1000)
    small, large = history.commit(times(a=1)), history.commit({"src/model": "x" * 1001})
    results = work(history, small, large).results
    assert verdicts(results) == {"(all rows)": "failed"} and "limit of 1000 bytes" in results[0].detail
    [task] = tasks(work(history, large, small))
    assert not task.base.archive and task.note.startswith("base does not build")


def members(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: member.linkname or (member.mode, tar.extractfile(member).read()) for member in tar}


def test_the_archive_is_the_tree_as_committed(history):
    history.write({".gitattributes": "* export-ignore\n", "bench/né w.sh": "run"})
    (history.path / "bench/né w.sh").chmod(0o755)
    (history.path / "link").symlink_to("bench")
    assert members(Snapshot(Repository(history.path), history.commit({})).archive) == {
        ".gitattributes": (0o644, b"* export-ignore\n"),
        "bench/né w.sh": (0o755, b"run"),
        "link": "bench",
    }


def test_the_working_tree_is_what_would_be_committed_and_the_checkout_is_left_alone(history):
    history.commit({".gitignore": "out\n", "edited": "old", "deleted": ""})
    history.write({"edited": "new", "deleted": None, "untracked": "", "out/ignored": ""})
    before = history.git("status", "--porcelain"), history.git("count-objects")
    with working_tree(Repository(history.path)) as tree:
        archive = tree.archive
    assert (history.git("status", "--porcelain"), history.git("count-objects")) == before
    assert set(members(archive)) == {".gitignore", "edited", "untracked"}
    assert archive == Snapshot(Repository(history.path), history.commit({})).archive


def test_a_harness_that_a_pool_never_ran_is_run_once_and_one_without_a_check_is_not_trusted(history):
    class NewFleet(FleetView):
        def owes_check(self, pool, plan):
            return True

    card = pool("Acme")
    base, words, head = (history.commit(files) for files in (times(a=1), {"README": "Words"}, times(a=2)))
    snapshots = [Snapshot(Repository(history.path), commit) for commit in (base, words, head)]

    def task(before, after):
        source = HarnessSource({"own": harness(check=None)}, "", before, after)
        request = PlanRequest([card], Selection(), [], ranking=False, fleet=NewFleet())
        return tasks(source.plan(request).work[card.key])[0]

    first = task(*snapshots[:2])
    assert (first.is_first_check, first.gaps) == (True, [])
    assert verdicts(compare_programs(first, None, Simulated({"a": 1}), 1)) == {"a": "unchanged"}
    assert verdicts(compare_programs(first, None, ProgramError("it failed"), 1)) == {"(all rows)": "broken"}
    [changed] = compare_programs(task(*snapshots[1:]), Simulated({"a": 1}), Simulated({"a": 1}), 1)
    assert (changed.verdict, [gap.kind for gap in changed.gaps]) == ("same", ["unchecked"])
