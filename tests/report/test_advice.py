"""The advice is tried as a user would: by pasting it into head's manifest, and planning again."""

import tomllib

import pytest

from tests.fixtures.store import answers, report
from tests.suite.support import EDITED, MANIFEST, SHADER, SuiteFactory, make_pool
from vkfarm.model.result import Result
from vkfarm.report.advice import advice
from vkfarm.report.markdown import markdown

NVIDIA, AMD, INTEL = (
    make_pool(vendor).model_copy(update={"name": f"{vendor} card"}) for vendor in ("NVIDIA", "AMD", "Intel")
)
OLD_NVIDIA = NVIDIA.model_copy(update={"name": 'NVIDIA\'s "old" card'})
POOLS = [NVIDIA, AMD, INTEL]
SQUARE = "M=64,N=64,K=64"
WIDE = MANIFEST.replace("TILE = 8", "TILE = 16")


def variants(default, **tiles):
    tables = "".join(f"[kernels.gemm.variants.{name}]\ndefines = {{ TILE = {tile} }}\n" for name, tile in tiles.items())
    return f'{MANIFEST}default = "{default}"\n{tables}'


class Change:
    """This plans a change for real, and makes up its verdicts."""

    def __init__(self, folder, base, head, pools=POOLS, shader=SHADER):
        self.bench, self.pools = SuiteFactory(folder), pools
        self.base, self.head = {"vkfarm.toml": base, "gemm.comp": SHADER}, {"vkfarm.toml": head, "gemm.comp": shader}

    def report(self, judge, pasted=""):
        head = self.head | {"vkfarm.toml": f"{self.head['vkfarm.toml']}\n{pasted}\n"}
        work = self.bench.prepare(self.base, head, self.pools).work
        return report(
            *(answers(pool, *work[pool.key].results, *_judged(work[pool.key], pool, judge)) for pool in self.pools)
        )

    def still_changed(self, judge):
        """Return the advice, and the defaults that keep head's plan once it is pasted. The others regain base's."""
        before = self.report(judge)
        (given,) = advice(before)
        assert f"```toml\n{given.manifest}\n```" in markdown(before)
        old, new = (_defaults(found) for found in (before, self.report(judge, given.manifest)))
        kept = {place for place in new if new[place].verdict != "unchanged"}
        assert all(new[place].head_plan == old[place].head_plan for place in kept)
        return given, kept


def _judged(work, pool, judge):
    for measurement in work.measurements:
        (arm,) = measurement.arms
        plans = {"base_plan": measurement.base.digest, "head_plan": arm.plan.digest, "undo": arm.undo}
        first = Result(benchmark=arm.benchmarks[0], verdict="same")
        verdict = judge(pool, first)
        change = {"faster": -0.1, "slower": 0.1}.get(verdict, 0)
        yield from (Result(benchmark=name, verdict=verdict, change=change, **plans) for name in arm.benchmarks)


def _defaults(found):
    return {(pool.pool.name, result.case): result for pool, result in found.results() if result.variant == "default"}


def nvidia_gains(pool, _):
    return "faster" if pool == NVIDIA else "slower"


def test_a_changed_define_is_undone_for_the_vendors_that_lose(tmp_path):
    given, kept = Change(tmp_path, MANIFEST, WIDE).still_changed(nvidia_gains)
    assert (given.gainers, given.losers) == (["NVIDIA"], ["AMD", "Intel"])
    assert given.manifest == "[[kernels.gemm.overrides]]\nwhen = \"vendor in ('AMD', 'Intel')\"\ndefines = { TILE = 8 }"
    assert [name for name, _ in kept] == ["NVIDIA card"] * 2


def test_a_changed_parameter_is_undone_for_one_card_of_a_vendor(tmp_path):
    def manifest(side):
        text = MANIFEST.replace("{ TILE = 8 }", f'{{ TILE = {{ value = "side" }} }}\nparameters = {{ side = {side} }}')
        return text.replace("kernels.gemm", 'kernels."gemm.v2"')

    given, kept = Change(tmp_path, manifest(8), manifest(16), [NVIDIA, OLD_NVIDIA, AMD]).still_changed(nvidia_gains)
    assert (given.gainers, given.losers) == (["NVIDIA card"], [OLD_NVIDIA.name, "AMD"])
    assert tomllib.loads(given.manifest)["kernels"]["gemm.v2"]["overrides"][0]["parameters"] == {"side": 8}
    assert [name for name, _ in kept] == ["NVIDIA card"] * 2


def test_a_vendor_keeps_the_cases_in_which_it_gains(tmp_path):
    def judge(pool, result):
        return "faster" if (pool == AMD) == (result.case == SQUARE) else "slower"

    given, kept = Change(tmp_path, MANIFEST, WIDE, [NVIDIA, AMD]).still_changed(judge)
    assert (given.gainers, kept) == ([], {("AMD card", SQUARE), ("NVIDIA card", "M=33,N=17,K=129")})


def test_a_case_that_the_change_left_alone_is_left_alone(tmp_path):
    own = '[[kernels.gemm.overrides]]\nwhen = "M == 33"\ndefines = { TILE = 4 }\n'
    _, kept = Change(tmp_path, MANIFEST + own, WIDE + own).still_changed(nvidia_gains)
    assert kept == {("NVIDIA card", SQUARE)}


def test_a_kernel_with_an_inline_list_gets_entries_for_it(tmp_path):
    own = 'overrides = [\n  { when = "M == 33", defines = { TILE = 4 } },\n%s\n]\n'
    text = markdown(Change(tmp_path / "before", MANIFEST + own % "", WIDE + own % "").report(nvidia_gains))
    entries = text.split("```toml\n")[2].partition("\n```")[0]
    after = _defaults(Change(tmp_path / "after", MANIFEST + own % "", WIDE + own % entries).report(nvidia_gains))
    assert [place for place, result in after.items() if result.verdict != "unchanged"] == [("NVIDIA card", SQUARE)]


@pytest.mark.parametrize("base", [MANIFEST, variants("narrow", narrow=8, wide=16)], ids=["new", "old"])
def test_a_changed_choice_of_variant_is_undone(tmp_path, base):
    given, kept = Change(tmp_path, base, variants("wide", narrow=8, wide=16)).still_changed(nvidia_gains)
    assert given.manifest.endswith('variant = "narrow"')
    assert [name for name, _ in kept] == ["NVIDIA card"] * 2


def test_an_override_is_not_offered_where_it_would_not_bring_base_back(tmp_path):
    (given,) = advice(Change(tmp_path, MANIFEST, WIDE, shader=EDITED).report(nvidia_gains))
    assert (given.gainers, given.manifest) == (["NVIDIA"], "")


def with_third(on_amd):
    def judge(pool, result):
        return nvidia_gains(pool, result) if result.variant != "third" else on_amd if pool == AMD else "faster"

    return judge


def test_a_variant_that_loses_nowhere_comes_first(tmp_path):
    change = Change(tmp_path, variants("narrow", narrow=8), variants("wide", narrow=8, wide=16, third=4))
    before = change.report(with_third("same"))
    (given,) = advice(before)
    assert (given.variant, given.gainers) == ("third", ["NVIDIA", "Intel"])
    third = {
        (pool.pool.name, result.case): result.head_plan
        for pool, result in before.results()
        if result.variant == "third"
    }
    after = _defaults(change.report(with_third("same"), given.manifest))
    assert {place: result.head_plan for place, result in after.items()} == third
    for verdict in ("undecided", "slower", "wrong"):
        assert [given.variant for given in advice(change.report(with_third(verdict)))] == [""]


def test_a_variant_that_only_beats_its_own_past_is_not_advised(tmp_path):
    change = Change(tmp_path, variants("narrow", narrow=8, third=2), variants("wide", narrow=8, wide=16, third=4))
    assert [given.variant for given in advice(change.report(with_third("faster")))] == [""]


def test_a_new_variant_is_selected_for_the_vendor_that_it_suits(tmp_path):
    change = Change(tmp_path, variants("narrow", narrow=8), variants("narrow", narrow=8, wide=16))
    (given,) = advice(change.report(nvidia_gains))
    assert given.manifest == '[[kernels.gemm.overrides]]\nwhen = "vendor == \'NVIDIA\'"\nvariant = "wide"'
    after = _defaults(change.report(nvidia_gains, given.manifest))
    assert [name for (name, _), result in after.items() if result.verdict != "unchanged"] == ["NVIDIA card"] * 2


def test_a_change_with_a_wrong_output_is_not_advised_for_anybody(tmp_path):
    def judge(pool, result):
        return nvidia_gains(pool, result) if result.case == SQUARE else "wrong"

    assert not list(advice(Change(tmp_path, MANIFEST, WIDE).report(judge)))


def test_there_is_no_advice_where_all_agree(tmp_path):
    assert not list(advice(Change(tmp_path, MANIFEST, WIDE).report(lambda *_: "slower")))
