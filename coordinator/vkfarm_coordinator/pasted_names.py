"""In a repository whose harness runs the same tool, a pasted row has the harness's name, and so shares its chart."""

from collections import Counter

from vkfarm.exchange.run_file import RunFile
from vkfarm.formats.names import row_name
from vkfarm.formats.tools.llama_command import as_printed_by
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.result import Result
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.store import harnesses, imported
from vkfarm.store.database import Connection


class PastedNames:
    """The names of one repository. A format that two of its harnesses print belongs to neither."""

    def __init__(self, connection: Connection, repo: str) -> None:
        self._connection, self._repo = connection, repo
        file = harnesses.file(connection, repo)
        self._harnesses = read_harnesses(file.encode(), "the harnesses") if file else {}
        users = Counter(harness.format for harness in self._harnesses.values())
        self._owners = {
            own.format: name for name, own in self._harnesses.items() if own.format and users[own.format] == 1
        }

    def name(self, benchmark: BenchmarkName, format: str | None) -> BenchmarkName:
        if not format or format not in self._owners or benchmark.kernel in self._harnesses:
            return benchmark
        owner = self._owners[format]
        if format == "llama-bench":
            benchmark = as_printed_by(self._harnesses[owner].run, benchmark)
        return BenchmarkName.of(owner, case=row_name(benchmark, format))

    def in_file(self, file: RunFile) -> RunFile:
        def renamed(result: Result) -> Result:
            return result.model_copy(update={"benchmark": self.name(result.benchmark, result.engine)})

        pools = (part.model_copy(update={"results": tuple(map(renamed, part.results))}) for part in file.pools)
        return file.model_copy(update={"pools": tuple(pools)})

    def rename_stored(self) -> None:
        """Rename the rows that were pasted before the repository had its harness."""
        stored = imported.pasted_benchmarks(self._connection, self._repo, list(self._owners))
        names = {result: self.name(benchmark, format) for result, benchmark, format in stored}
        imported.rename(self._connection, self._repo, names)
