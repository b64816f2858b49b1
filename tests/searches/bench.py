"""A bench runs whole tunings with real planning, and with times from a formula."""

from pydantic import TypeAdapter

from tests.fixtures.history import History
from tests.searches.answers import answer
from tests.searches.suites import bowl, constants
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm.model.run import Selection, TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.tuning import outcome
from vkfarm.tuning.studies import new_studies, tuner_for
from vkfarm.tuning.study import AnyStudy


class Bench:
    def __init__(self, folder, pool):
        self.history, self.pool = History(folder), pool
        self.cache, self.batches = {}, []

    def tune(self, files, cost=bowl, *, batches=1000, amnesia=False, confirm=None, only=(), **request):
        self.history.write(files)
        self.batches = []
        with FolderTree(self.history.path) as tree, Compiler() as compiler:
            suite, finished = read_suite(tree), []
            asked = TuneRequest(commit="x", selection=Selection(only=only), **request)
            for study in new_studies(suite, [self.pool], asked):
                tuner = None
                while len(self.batches) < batches:
                    if amnesia or tuner is None:
                        study = TypeAdapter(AnyStudy).validate_json(study.model_dump_json())
                        tuner = tuner_for(suite, compiler, asked, study)
                    study, batch = tuner.ask(study, lambda plans: {p: self.cache[p] for p in plans if p in self.cache})
                    if batch is None:
                        break
                    self.batches += batch.measurements
                    planted = confirm and batch.measurements[0].base
                    study, screenings = tuner.tell(
                        study,
                        [confirm]
                        if planted
                        else [result for measurement in batch.measurements for result in answer(measurement, cost)],
                    )
                    self.cache |= screenings
                finished.append(outcome.entry(study))
        return outcome.outcome(finished).model_dump(mode="json")

    def screened(self):
        return [constants(arm.plan) for batch in self.batches if batch.replicates for arm in batch.arms[1:]]

    def default(self, manifest, case, pool=None, variant="default"):
        self.history.write({"vkfarm.toml": manifest})
        with FolderTree(self.history.path) as tree, Compiler() as compiler:
            return SuitePlanner(read_suite(tree), compiler).plan("spin", variant, case, pool or self.pool).plan
