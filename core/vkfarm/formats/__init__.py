"""What other benchmarking tools print, read into times."""

from vkfarm.formats.detection import FORMATS, read
from vkfarm.formats.matching import Match, match_rows
from vkfarm.formats.model import Reading, Row, Section
from vkfarm.formats.names import benchmark_name

__all__ = ["FORMATS", "Match", "Reading", "Row", "Section", "benchmark_name", "match_rows", "read"]
