"""The charts are drawn here. Their data are plain rows, and users' names appear only as values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import streamlit as st

from vkfarm.model.result import Samples
from vkfarm_dashboard.ui import theme
from vkfarm_dashboard.ui.pool_columns import PoolColumns

ChartData = Sequence[Mapping[str, Any]]
GREY = "#888888"
_FLAGS = {"slower": ("#f2600c", "triangle-up"), "faster": ("#0d9d93", "triangle-down")}
_CROSS = "M-1,-.6L-.6,-1L0,-.4L.6,-1L1,-.6L.4,0L1,.6L.6,1L0,.4L-.6,1L-1,.6L-.4,0Z"
_SHAPES = (
    *(
        "circle",
        "square",
        "diamond",
        "cross",
        "triangle-up",
        "triangle-down",
        "triangle-right",
        "triangle-left",
        _CROSS,
    ),
    *(
        "M-.35,-1.2H.35V1.2H-.35Z",
        "M-1.2,-.35H1.2V.35H-1.2Z",
        "M-1,-1H1L-1,1H1Z",
    ),  # These are two bars and an hourglass.
)
_DASHES = ([1, 0], [7, 3], [2, 2], [9, 3, 2, 3], [13, 5], [4, 6])
_WINDOW = "windowSize()[0]"
_LEGEND: dict[str, Any] = {
    "orient": "top",
    "title": None,
    "labelLimit": alt.ExprRef(f"min(420, 0.5 * {_WINDOW})"),
    "columns": alt.ExprRef(f"clamp(floor({_WINDOW} / 300), 1, 4)"),
    "symbolOpacity": 1,
}
_LABEL_LIMIT = alt.ExprRef(f"min(420, 0.3 * {_WINDOW})")

alt.utils.schemapi.disable_debug_mode()


def _chart(dataset: str = "rows") -> alt.Chart:
    """Return a chart that only names its data, which `_draw` supplies, since Altair would copy them at every call."""
    return alt.Chart(alt.NamedData(dataset))


def _draw(layers: Sequence[alt.Chart], height: int, label: str, **datasets: ChartData) -> None:
    chart = alt.layer(*layers) if len(layers) > 1 else layers[0]
    view = {"height": height, "autosize": {"type": "fit-x", "contains": "padding"}, "description": label}
    # Validating against Vega-Lite's schema would take longer than all the rest of a page.
    st.vega_lite_chart(spec=chart.to_dict(validate=False) | view | {"datasets": datasets}, width="stretch")


def _tooltips(*names: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(f"{name}:N") for name in names]


def _by_vendor(columns: PoolColumns, keys: Sequence[str]) -> alt.Scale:
    colours = [theme.colour(columns.pools[key].vendor) for key in keys]
    return alt.Scale(domain=[columns.labels[key] for key in keys], range=colours)


def _by_device(columns: PoolColumns, keys: Sequence[str], styles: Sequence[Any]) -> alt.Scale:
    return alt.Scale(domain=[columns.labels[key] for key in keys], range=list(styles))


def _change_axis() -> alt.Axis:
    return alt.Axis(format="+~%", title="← faster · change in time · slower →", tickCount=8, grid=True)


def spread(rows: ChartData, columns: PoolColumns) -> None:
    """Draw a box for each device, from its `best`, `lower`, `median`, `upper` and `worst` changes and its `caption`."""
    keys = [key for key in columns.keys if any(row["device"] == columns.labels[key] for row in rows)]
    scale, axis = alt.Scale(zero=True, padding=12), _change_axis()
    rows_apart = alt.Axis(title=None, labels=False, ticks=False, grid=True, tickBand="extent")
    placed = _chart().encode(
        y=alt.Y(
            "device:N",
            sort=[columns.labels[key] for key in keys],
            axis=rows_apart,
            scale=alt.Scale(type="band", padding=0),
        ),
        tooltip=_tooltips("device", "caption", "benchmark"),
    )
    coloured = placed.encode(color=alt.Color("device:N", scale=_by_vendor(columns, keys), legend=None))
    limit = alt.ExprRef("width")
    layers = [
        _chart("zero").mark_rule(color=GREY).encode(x=alt.X("change:Q", scale=scale, axis=axis)),
        coloured.mark_rule(strokeWidth=1.5, yOffset=16).encode(x=alt.X("best:Q", axis=axis), x2="worst:Q"),
        coloured.mark_bar(size=14, opacity=0.55, yOffset=16).encode(x=alt.X("lower:Q", axis=axis), x2="upper:Q"),
        coloured.mark_tick(size=18, thickness=3, opacity=1, yOffset=16).encode(x=alt.X("median:Q", axis=axis)),
        coloured.mark_point(shape="triangle-up", filled=True, size=110, opacity=1, yOffset=16).encode(
            x=alt.X("worst:Q", axis=axis)
        ),
        coloured.mark_text(align="left", dy=-20, fontSize=14, fontWeight=700, limit=limit).encode(
            x=alt.value(0), text="device:N"
        ),
        placed.mark_text(align="left", dy=-4, fontSize=13, color=GREY, limit=limit).encode(
            x=alt.value(0), text="caption:N"
        ),
    ]
    _draw(layers, 66 * len(keys), "The spread of changes on each device", rows=rows, zero=[{"change": 0}])


def changes(rows: ChartData, columns: PoolColumns) -> None:
    """Draw each change with its interval.

    Each row has a device, a benchmark, a verdict, a `lane` in 0..1, and `change`, `low` and `high`.
    """
    keys = [key for key in columns.keys if any(row["device"] == columns.labels[key] for row in rows)]
    reach = max(0.3, *(2 * abs(row["change"]) for row in rows))  # One vague interval must not squeeze the rest.
    bounds = [
        max(-1, -reach, min(-0.01, *(row["low"] for row in rows))),
        min(reach, max(0.01, *(row["high"] for row in rows))),
    ]
    axis = _change_axis()
    base = _chart().encode(
        y=alt.Y(
            "device:N", sort=[columns.labels[key] for key in keys], title=None, axis=alt.Axis(labelLimit=_LABEL_LIMIT)
        ),
        yOffset=alt.YOffset("lane:Q", scale=alt.Scale(domain=[-0.4, 1.4])),
        color=alt.Color("device:N", scale=_by_vendor(columns, keys), legend=None),
        tooltip=_tooltips("device", "benchmark", "verdict", "figures"),
    )
    scale = alt.Scale(domain=bounds, clamp=True, nice=True)
    shapes = alt.Scale(
        domain=[*_FLAGS, "same", "undecided"], range=["triangle-up", "triangle-down", "circle", "diamond"]
    )
    layers = [
        base.mark_rule(opacity=0.7, strokeWidth=1.5).encode(x=alt.X("low:Q", scale=scale, axis=axis), x2="high:Q"),
        base.mark_point(filled=True, size=80, opacity=1).encode(
            x=alt.X("change:Q", axis=axis),
            shape=alt.Shape("verdict:N", scale=shapes, legend=alt.Legend(symbolFillColor=GREY, **_LEGEND)),
        ),
        _chart("zero").mark_rule(color=GREY).encode(x=alt.X("change:Q", axis=axis)),
    ]
    _draw(
        layers, len(keys) * (52 if len(keys) < 6 else 32), "The change on each device", rows=rows, zero=[{"change": 0}]
    )


def samples(replicates: Sequence[Samples], vendor: str) -> None:
    rows = [
        {"at": number + 0.7 * ((at + 0.5) / len(times) - 0.5), "replicate": number, "side": side, "us": time}
        for number, replicate in enumerate(replicates, start=1)
        for side, times in (("base", replicate.base), ("head", replicate.head))
        for at, time in list(enumerate(times))[:: math.ceil(len(times) * len(replicates) / 2000) or 1]
    ]
    sides, legend = ["base", "head"], alt.Legend(**_LEGEND)
    dots = (
        _chart()
        .mark_point(filled=True, size=36, opacity=0.8)
        .encode(
            x=alt.X(
                "at:Q",
                title="Replicate",
                scale=alt.Scale(domain=[0.5, len(replicates) + 0.5], nice=False),
                axis=alt.Axis(tickMinStep=1, format="d"),
            ),
            y=alt.Y("us:Q", title="Time (µs)", scale=alt.Scale(zero=False)),
            color=alt.Color("side:N", scale=alt.Scale(domain=sides, range=[GREY, theme.colour(vendor)]), legend=legend),
            shape=alt.Shape("side:N", scale=alt.Scale(domain=sides, range=["circle", "diamond"]), legend=legend),
            tooltip=_tooltips("side", "replicate", "us"),
        )
    )
    _draw([dots], 190, "Every sample of both sides", rows=rows)


def throughput(rows: ChartData, columns: PoolColumns, cases: Sequence[str], title: str) -> None:
    """Draw a dot for each row, which has a device, a case, a value and its text."""
    keys, legend = columns.keys, alt.Legend(**_LEGEND)
    values = [row["value"] for row in rows]
    scale = alt.Scale(type="log", nice=False, padding=20) if max(values) > 20 * min(values) else alt.Scale(zero=True)
    dots = (
        _chart()
        .mark_point(filled=True, size=110, opacity=0.9)
        .encode(
            x=alt.X("value:Q", title=title, scale=scale, axis=alt.Axis(grid=True, tickCount=6)),
            y=alt.Y("case:N", sort=list(cases), title=None, axis=alt.Axis(labelLimit=_LABEL_LIMIT, grid=True)),
            color=alt.Color("device:N", scale=_by_vendor(columns, keys), legend=legend),
            shape=alt.Shape("device:N", scale=_by_device(columns, keys, _SHAPES), legend=legend),
            tooltip=_tooltips("device", "case", "figures"),
        )
    )
    _draw([dots], 28 * len(cases), "Throughput by case", rows=rows)


def history(
    rows: ChartData,
    markers: ChartData,
    captions: ChartData,
    columns: PoolColumns,
    vendor: str,
    frame: Mapping[str, Any],
) -> None:
    """Draw one vendor's lines. `frame` has the `window`, the hashes at its `ticks`, and whether it is `relative`."""
    keys, window, ticks = columns.vendors[vendor], frame["window"], frame["ticks"]
    names = "{" + ", ".join(f"'{position}': '{name}'" for position, name in ticks.items()) + "}['' + datum.value]"
    x = alt.X(
        "position:Q",
        title=None,
        scale=alt.Scale(domain=[window[0] - 0.3, window[-1] + 0.3], nice=False, zero=False),
        axis=alt.Axis(
            values=list(ticks), labelExpr=names, labelFont="monospace", labelOverlap="greedy", labelSeparation=8
        ),
    )
    values = [row["value"] for row in rows]
    if frame["relative"]:
        scale = alt.Scale(domain=[min(-0.02, *values), max(0.02, *values)], padding=10, nice=False)
        y = alt.Y(
            "value:Q", scale=scale, title="Sum of changes", axis=alt.Axis(format="+~%", tickCount=4, minExtent=48)
        )
    else:
        y = alt.Y("value:Q", scale=alt.Scale(padding=10), title="Time (µs)", axis=alt.Axis(tickCount=4, minExtent=48))
    heading: dict[str, Any] = _LEGEND | {
        "title": vendor,
        "titleOrient": "left",
        "titleFontSize": 16,
        "titleFontWeight": 700,
        "titlePadding": 18,
    }
    legend = alt.Legend(symbolType="stroke", symbolSize=700, symbolStrokeColor=theme.colour(vendor), **heading)
    tips = _tooltips("device", "commit", "verdict", "figures")
    timed = _chart("timed").encode(x=x, y=y)
    flags = _FLAGS | {"wrong or failed": ("#d61f69", _CROSS)}
    colours, shapes = (
        alt.Scale(domain=list(flags), range=list(styles)) for styles in zip(*flags.values(), strict=True)
    )
    room = "width * datum.room + datum.margin"  # A caption ends where the one before it does, whatever the width.
    rules = _chart("markers").encode(x=x, tooltip=_tooltips("changed", "detail"))
    layers = [
        _chart("captions")
        .mark_text(align="right", dx=10, dy=-9, color=GREY, fontSize=13, limit=alt.ExprRef(f"{room} - 8"))
        .encode(x=x, y=alt.value(0), text=alt.value(alt.expr(f"{room} < 64 ? '' : datum.caption"))),
        rules.mark_rule(color=GREY, strokeDash=[3, 3], strokeWidth=1.5),
        rules.mark_text(align="right", baseline="top", dx=-4, color=GREY, fontSize=12).encode(
            text="changed:N", y=alt.value(alt.expr("12 * datum.level"))
        ),
        timed.mark_line(interpolate="step-after", color=theme.colour(vendor), strokeWidth=1.8).encode(
            strokeDash=alt.StrokeDash("device:N", scale=_by_device(columns, keys, _DASHES), legend=legend)
        ),
        timed.transform_filter("datum.measured")
        .mark_circle(size=24, color=theme.colour(vendor), opacity=0.9)
        .encode(tooltip=tips),
        _chart("flag")
        .mark_point(filled=True, size=150, opacity=1)
        .encode(
            x=x,
            y=y,
            tooltip=tips,
            color=alt.Color("flag:N", scale=colours, legend=None),
            shape=alt.Shape("flag:N", scale=shapes, legend=None),
        ),
    ]
    chosen = {name: [row for row in rows if row[name]] for name in ("timed", "flag")}
    _draw(
        layers,
        frame["height"],
        "A benchmark's time along the main branch",
        markers=markers,
        captions=captions,
        **chosen,
    )
