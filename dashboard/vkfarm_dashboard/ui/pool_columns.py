"""A view shows its pools as columns, grouped by vendor, each with a distinct name that says where it came from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter

from markupsafe import Markup

from vkfarm.model.device import Pool
from vkfarm.model.run import Origin
from vkfarm.report.model import PoolReport, Report
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm.util.text import listed
from vkfarm_dashboard.ui import theme
from vkfarm_dashboard.ui.markup import HtmlContent, tag

CSV_FIELDS = ("vendor", "device", "driver", "source")


class PoolColumns:
    def __init__(self, members: Iterable[tuple[Pool, Origin]]) -> None:
        ordered = sorted(
            {pool.key: (pool, source) for pool, source in members}.values(),
            key=lambda member: attrgetter("software", "vendor", "name", "driver", "os")(member[0]),
        )
        parts = tuple(PoolReport(pool=pool, source=source, expected=0, finished=0) for pool, source in ordered)
        self.pools = {part.pool.key: part.pool for part in parts}
        self.labels = dict(zip(self.pools, Report(pools=parts).labels(), strict=True))
        self.sources = {part.pool.key: part.source for part in parts}
        self.vendors: dict[str, list[str]] = {}
        for key, pool in self.pools.items():
            self.vendors.setdefault(pool.vendor, []).append(key)

    @classmethod
    def of(cls, report: Report) -> "PoolColumns":
        return cls((part.pool, part.source) for part in report.pools)

    @classmethod
    def read(cls, connection: Connection, sources: Mapping[str, Origin]) -> "PoolColumns":
        """Return the columns of the stored pools that have these keys."""
        return cls((pool, sources[pool.key]) for pool in inventory.find_pools(connection, sources))

    @property
    def keys(self) -> list[str]:
        return [key for keys in self.vendors.values() for key in keys]

    def short(self, key: str) -> str:
        """Return a pool's label without its vendor, for use under the vendor's name."""
        return self.labels[key].removeprefix(f"{self.pools[key].vendor} ")

    def named(self, keys: set[str]) -> str:
        """List the pools. A vendor's name stands for its devices if all are meant, and all are live GPUs."""
        names = []
        for vendor, members in self.vendors.items():
            whole = all(
                key in keys and self.sources[key] == "fleet" and not self.pools[key].software for key in members
            )
            some = [self.labels[key] for key in members if key in keys]
            names += [f"all {len(members)} {vendor} devices"] if whole and len(members) > 1 else some
        return listed(names, 6)

    def csv_fields(self, key: str) -> dict[str, object]:
        """Return the fields that name a pool in a CSV file."""
        pool = self.pools[key]
        return dict(zip(CSV_FIELDS, (pool.vendor, pool.label, pool.driver, self.sources[key]), strict=True))

    def row(self, name: HtmlContent, cell: Callable[[str], HtmlContent]) -> Markup:
        return tag("tr", tag("th.name", name, scope="row"), (tag("td", cell(key)) for key in self.keys))

    def heading(self, name: HtmlContent) -> Markup:
        return tag("tr", tag("th.group", tag("span", name), colspan=len(self.pools) + 1, scope="rowgroup"))

    def grid(self, rows: Sequence[Markup], notes: Mapping[str, HtmlContent] | None = None, longest: int = 0) -> Markup:
        """Return a table with a column for each pool. `longest` is the length of the longest row name."""
        names = round(max(13, min(0.5 * longest, 42, max(21, 90 - 9 * len(self.pools)))))  # in rem
        vendors = [
            tag("th.vendor", vendor, colspan=len(keys), style=theme.vendor_style(vendor), scope="colgroup")
            for vendor, keys in self.vendors.items()
        ]
        devices = [
            tag("th", self.short(key), tag("small", notes[key] if notes else self.pools[key].driver), scope="col")
            for key in self.keys
        ]
        corner = tag("th.corner", rowspan=2)
        head = tag("thead", tag("tr", corner, vendors), tag("tr", devices))
        width = f"--longest: {names}rem; --devices: {len(devices)}"
        return tag("div.scroll", tag("table.grid", head, tag("tbody", rows), style=width))
