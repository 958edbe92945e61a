"""A chart as SVG, drawn by pygal. It holds only numbers, and the page's style sheet gives it its look."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from xml.etree.ElementTree import Element

import pygal
from pygal.style import Style

from rlbake.report.curves import Chart, Line, number

_MOST_POINTS = 400  # about one for each pixel, so that a page opens as fast whatever the number of steps
_FEW_POINTS = 40
_TICKS = 4


@dataclass(frozen=True)
class _Layer:
    kind: str  # its class in the style sheet
    points: Sequence[tuple[float, float]]
    tooltips: Sequence[str] = ()


def svg(chart: Chart, colours: Mapping[str, str]) -> str:
    steps = [step for line in chart.lines for step in line.series]
    low, high = _range([value for line in chart.lines for _step, value in line.points] or [0])
    plot = pygal.XY(
        width=380,
        height=210,
        margin=6,
        margin_right=18,
        range=(low, high),
        xrange=(min(steps), max(*steps, min(steps) + _TICKS)),  # so that no tick falls between two steps
        min_scale=_TICKS,
        max_scale=2 * _TICKS - 1,
        value_formatter="{:.5g}".format,
        x_value_formatter="{:.0f}".format,
        truncate_label=-1,
        show_legend=False,
        style=Style(label_font_size=11, major_label_font_size=11),
        css=(),
        js=(),
        disable_xml_declaration=True,
    )
    attributes = []
    for line in chart.lines:
        for layer in _layers(line, high):
            tooltips = layer.tooltips or [""] * len(layer.points)
            values = [{"value": point, "tooltip": text} for point, text in zip(layer.points, tooltips, strict=True)]
            plot.add("", values, show_dots=bool(layer.tooltips), dots_size=2.5)
            attributes.append({"class": layer.kind, "color": colours[line.run.name]})
    plot.add_xml_filter(lambda root: _for_the_page(root, attributes))
    return str(plot.render())


def steps_per_point(values: Sequence[object]) -> int:
    return max(1, -(-len(values) // _MOST_POINTS))


def _range(values: Sequence[float]) -> tuple[float, float]:
    """With some room, and never so narrow that rounding errors fill it."""
    low, high = min(values), max(values)
    room = max((high - low) / 20, abs(high) / 100, 1e-12) if low or high else 1
    return low - room, high + room


def _layers(line: Line, top: float) -> Iterator[_Layer]:
    points = line.points
    size = steps_per_point(points)
    groups = [dict(points[start : start + size]) for start in range(0, len(points), size)]
    by_middle = {fmean(group): group.values() for group in groups}
    if size > 1:  # a mean alone would hide a spike
        highs = [(step, max(values)) for step, values in by_middle.items()]
        lows = [(step, min(values)) for step, values in by_middle.items()]
        yield _Layer("band", highs + lows[::-1])
    if means := [(step, fmean(values)) for step, values in by_middle.items()]:
        tooltips = [f"step {step:.0f}: {number(mean)}" for step, mean in means]
        yield _Layer("curve dotted" if len(means) <= _FEW_POINTS else "curve", means, tooltips)
    if broken := line.not_finite:
        marked = broken[:: steps_per_point(broken)]
        yield _Layer("broken", [(step, top) for step in marked], [f"step {step}: NaN or infinite" for step in marked])


def _for_the_page(root: Element, attributes: Sequence[Mapping[str, str]]) -> Element:
    """Without pygal's own styles, script and data for that script, and with each layer's class and colour."""
    for parent in [*root.iter()]:
        unused = ("desc",) if parent is not root else ("defs", "title")
        parent[:] = [child for child in parent if isinstance(child.tag, str) and child.tag not in unused]
        if (classes := parent.get("class", "").split())[:1] == ["series"]:
            parent.attrib.update(attributes[int(classes[1].removeprefix("serie-"))])
    return root
