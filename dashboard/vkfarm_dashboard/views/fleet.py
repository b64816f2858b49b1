"""The Fleet page shows which devices there are, how noisy they are, and how long a run would wait."""

import streamlit as st

from vkfarm.store.fleet import inventory, queues
from vkfarm.store.fleet.inventory import DeviceStatus
from vkfarm.store.fleet.queues import Queue
from vkfarm.util.text import count
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.ui import page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, joined, link, pill, table, tag
from vkfarm_dashboard.ui.spreadsheet import CsvRow

_STATES = {"online": ("good", "●"), "offline": ("slower", "○"), "out of service": ("failed", "✖")}

CSV_HEADER = (
    *("vendor", "name", "driver", "os", "software", "host", "slot", "state", "fault", "required", "last_seen"),
    *("replaced", "noise", "resolution", "queued", "wait_seconds"),
)


def draw() -> None:
    st.fragment(page.show, run_every=5)(_fleet)


def _fleet() -> None:
    with reading() as connection:
        devices, waiting = inventory.devices(connection), queues.queues(connection)
        busy, replaced = queues.work_in_hand(connection), queues.replaced(connection)
    if not devices:
        page.title("Fleet")
        page.empty("No device has joined the farm. On a machine with a GPU, start:", "vkfarm worker")
        return
    gone = [device for device in devices if device.state == "retired" or device.key in replaced]
    present = [device for device in devices if device not in gone]
    online, jobs = sum(device.online for device in present), sum(queue.queued for queue in waiting.values())
    page.title(
        f"{online} of {count(len(present), 'device')} online, {count(jobs, 'job')} waiting",
        "Noise is how much a comparison of identical code varies between replicates. Devices of one model and driver "
        f"share a queue, and the wait is its length at the pace of their last {queues.JOBS} jobs.",
    )
    headings = ["Device", "Host", "State", "Last seen", "Noise", "Queue", "Expected wait"]
    page.write(table(headings, (_line(device, waiting[device.pool.key], busy.get(device.key)) for device in present)))
    page.download(
        "fleet",
        lambda: (_row(device, waiting[device.pool.key], device.key in replaced) for device in devices),
        CSV_HEADER,
    )
    if gone:
        rows = (
            [
                _name(device),
                device.host,
                "has a new driver" if device.key in replaced else "retired",
                theme.ago(device.last_seen),
            ]
            for device in gone
        )
        page.section("No longer in use", None, table(headings[:4], rows))


def _name(device: DeviceStatus) -> HtmlContent:
    pool = device.pool
    jobs = f"{' and '.join(device.job_kinds)} jobs"
    details = [pool.driver, pool.os, ", ".join(device.engines), jobs, None if device.required else "optional"]
    return theme.dotted(pool.vendor, pool.label), tag("small", joined(details))


def _line(device: DeviceStatus, queue: Queue, run: int | None) -> list[HtmlContent]:
    tone, sign = _STATES.get(device.state, ("unsure", "◐"))
    doing = ["working on ", link(f"run {run}", "run", run=run)] if run else device.fault[:300]
    if queue.wait is None:
        wait = "not known yet" if queue.online else "until a device returns"
    else:
        wait = f"about {theme.span(queue.wait)}" if queue.wait else "none"
    return [
        _name(device),
        [device.host, tag("small", device.slot)],
        [pill(tone, f"{sign} {device.state}"), tag("small", doing)],
        theme.ago(device.last_seen),
        _noise(device),
        count(queue.queued, "job") if queue.queued else tag("span.quiet", "empty"),
        wait,
    ]


def _noise(device: DeviceStatus) -> HtmlContent:
    found = device.calibration or {}
    if not all(isinstance(found.get(name), int | float) for name in ("noise", "resolution")):
        return tag("span.quiet", "not calibrated")
    return f"{found['noise'] * 100:.2f} %", tag("small", f"resolves {found['resolution'] * 100:.1f} %")


def _row(device: DeviceStatus, queue: Queue, replaced: bool) -> CsvRow:
    return {
        **device.pool.model_dump(include={"vendor", "name", "driver", "os", "software"}),
        **device.model_dump(mode="json", include={"host", "slot", "state", "fault", "required", "last_seen"}),
        "replaced": replaced,
        **{name: (device.calibration or {}).get(name) for name in ("noise", "resolution")},
        "queued": queue.queued,
        "wait_seconds": queue.wait,
    }
