"""Parsers for the output of other benchmarking tools. A new format is a module in `tools` and a line in `detection`."""

from vkfarm.formats.detection import FORMATS, read
from vkfarm.formats.matching import Match, match_rows
from vkfarm.formats.model import Reading, Row, Section
from vkfarm.formats.names import benchmark_name

__all__ = ["FORMATS", "Match", "Reading", "Row", "Section", "benchmark_name", "match_rows", "read"]
