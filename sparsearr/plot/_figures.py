"""Laying out a figure."""

from typing import Any

import numpy as np

from .._core import checks, extras
from ._colors import Coloring, coloring, relief
from ._sample import Sample, sample


def draw(
    x: Any,
    values: Any = None,
    *,
    by: str | None = None,
    view: str = "top",
    names: Any = None,
    colors: Any = None,
    entry: int = 0,
    max_points: int | None = 200_000,
    ax: Any = None,
    show: bool = False,
) -> Any:
    """A matplotlib `Figure` of a tensor, a grid or `(N, D)` points, from the `"top"` or in `"3d"`.

        sa.plot.draw(x).savefig("features.png")
        sa.plot.draw(points, labels, names={2: "ground", 6: "building"}, view="3d", show=True)

    `values` has a row for each site or point, and defaults to a tensor's features or else the height. `by` is
    `"value"`, `"label"`, `"embedding"` or `"rgb"`, and by default follows from the values. `names` and
    `colors` are lists or dictionaries by label; for a value, `colors` names a colour map.

    It draws batch entry `entry`, thinned to `max_points`, on `ax` if you give one. pyplot is used only with
    `show`, which opens a window.
    """
    return _figure(x, {"values": values}, by, view, names, colors, entry, max_points, ax, show)


def compare(
    x: Any,
    prediction: Any,
    truth: Any,
    *,
    by: str | None = None,
    view: str = "top",
    names: Any = None,
    colors: Any = None,
    entry: int = 0,
    max_points: int | None = 200_000,
    show: bool = False,
) -> Any:
    """A `Figure` of `prediction` beside `truth`, with the same points, view and colours.

        sa.plot.compare(x, net(x), labels, names=["ground", "tree"]).savefig("result.png")

    The options are those of `draw`, and `by` follows from `truth`. Beside labels, `prediction` may be logits.
    """
    if prediction is None or truth is None:
        raise TypeError("compare needs both prediction and truth, not None; for one alone, use draw")
    panels = {"prediction": prediction, "truth": truth}
    return _figure(x, panels, by, view, names, colors, entry, max_points, None, show)


def _figure(
    x: Any,
    panels: dict[str, Any],
    by: str | None,
    view: str,
    names: Any,
    colors: Any,
    entry: int,
    max_points: int | None,
    ax: Any,
    show: bool,
) -> Any:
    solid, show = checks.choice(view, "view", ("top", "3d")) == "3d", checks.flag(show, "show")
    shown = sample(x, panels, entry, max_points)
    paint = coloring(shown.values, by, names, colors)
    if ax is None:
        figure, axes = _new(len(panels), solid, shown.ndim, show)
    elif not isinstance(ax, extras.import_extra("matplotlib.axes", "plot").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    elif solid != (ax.name == "3d"):
        raise ValueError('view="3d" and an ax made with projection="3d" go together; give both or neither')
    else:
        figure, axes = ax.figure, [ax]

    for panel, title in zip(axes, panels, strict=True):
        _frame(panel, shown, solid)
        if len(axes) > 1:
            panel.set_title(title.capitalize(), fontsize="x-large")
    _explain(figure, axes, paint, own=ax is None)
    if ax is None:
        figure.get_layout_engine().execute(figure)  # the marks' size follows the panel's
    light = relief(shown.positions)[:, None] if paint.by == "label" and shown.ndim > 2 else 1
    for panel, values, rgb in zip(axes, shown.values, paint.rgb, strict=True):
        _scatter(panel, shown, solid, values, rgb * light)
    notes = shown.notes + ["nothing to draw"] * (not len(shown.positions))
    corner = {"xycoords": "axes fraction", "ha": "right", "va": "bottom", "size": "small", "color": "0.4"}
    axes[-1].annotate(", ".join(notes), (0.99, 0.01), backgroundcolor="w", **corner)
    if show:
        extras.import_extra("matplotlib.pyplot", "plot").show()
    return figure


def _new(count: int, solid: bool, ndim: int, show: bool) -> tuple[Any, list[Any]]:
    pyplot, plain = "matplotlib.pyplot", "matplotlib.figure"
    make = extras.import_extra(pyplot, "plot").figure if show else extras.import_extra(plain, "plot").Figure
    height = 4.6 if solid else 3.5 if ndim == 1 else 6.5
    figure = make(figsize=(0.5 + 6.5 * count, height), dpi=120, layout="constrained")
    if not solid:
        return figure, list(figure.subplots(1, count, sharex=True, sharey=True, squeeze=False)[0])
    axes = list(figure.subplots(1, count, subplot_kw={"projection": "3d"}, squeeze=False)[0])
    for other in axes[1:]:
        other.shareview(axes[0])
    return figure, axes


def _frame(ax: Any, shown: Sample, solid: bool) -> None:
    """Set the axes up around the points, to scale."""
    low, extent = _box(shown)
    if solid:
        ax.set_axis_off()
        ax.set_proj_type("ortho")
        ax.view_init(elev=34, azim=-58)
        ax.set(**{f"{axis}lim": (a, a + size) for axis, a, size in zip("xyz", low, extent, strict=True)})
        return
    ax.ticklabel_format(useOffset=False, scilimits=(-5, 9))  # map coordinates in full
    ax.locator_params(nbins=5)
    ax.tick_params(labelsize="small")
    if shown.ndim > 1:
        ax.update_datalim([low[:2], (low + extent)[:2]])
        ax.margins(0.01)
        ax.set_aspect("equal")


def _scatter(ax: Any, shown: Sample, solid: bool, values: np.ndarray, rgb: np.ndarray) -> None:
    (x, y, z), (_, extent) = shown.positions.T, _box(shown)
    room = ax.get_position(original=True).size * ax.figure.bbox.size * 72 / ax.figure.dpi
    style = {"c": rgb, "linewidths": 0, "rasterized": True, "in_layout": False}
    if solid:
        size = _mark(shown, extent, 1.3 * _zoom(ax, extent, room))
        ax.scatter(x, y, z, s=size, depthshade=False, clip_on=False, **style)
    elif shown.ndim == 1:  # the other axis is free for the value
        ax.scatter(x, values[:, 0].astype(float) if values.shape[1] == 1 else y, s=16, **style)
    else:
        size = _mark(shown, extent, min(room / extent[:2]))
        ax.scatter(x, y, s=size, marker="o" if shown.cell is None else "s", **style)


def _zoom(ax: Any, extent: np.ndarray, room: np.ndarray) -> float:
    """Fill the room, where matplotlib would fit a cube into a square. Gives printer's points to a unit."""
    ax.set_box_aspect(tuple(extent))  # it would scale an array in place
    matrix = ax.get_proj()
    steps = matrix[:2, :3] / matrix[3, 3] * min(room) / ax.viewLim.width  # on the page, along each axis
    zoom = 0.96 * min(room / (abs(steps) @ extent))
    ax.set_box_aspect(tuple(extent), zoom=zoom)
    return zoom * np.linalg.norm(steps[0])


def _box(shown: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The low corner and the size of a box around the points, with no side of zero."""
    points = shown.positions if len(shown.positions) else np.zeros((1, 3))
    low, high = points.min(axis=0), points.max(axis=0)
    extent = high - low + (shown.cell or 0)
    extent = np.maximum(extent, max(extent.max() / 20 or 1, 1e-9 * abs(points).max()))
    return (low + high - extent) / 2, extent


def _mark(shown: Sample, extent: np.ndarray, scale: float) -> float:
    """The area of marks that just cover a surface, at `scale` printer's points to a unit."""
    if shown.cell is not None:
        return (shown.cell * scale + 0.5) ** 2
    spacing = np.sqrt(extent[0] * extent[1] / max(len(shown.positions), 1))
    return np.clip(2.2 * scale * spacing, 0.8, 6) ** 2


def _explain(figure: Any, axes: list[Any], paint: Coloring, own: bool) -> None:
    if paint.by == "value" and paint.key is not None:
        (low, high), (least, most) = paint.key.get_clim(), paint.key.get_array()
        extend = ["neither", "min", "max", "both"][int(least < low) + 2 * int(most > high)]
        figure.colorbar(paint.key, ax=axes, shrink=0.7, aspect=30, extend=extend, panchor=False)
    elif paint.key:
        patch = extras.import_extra("matplotlib.patches", "plot").Patch
        handles = [patch(facecolor=color, label=name) for name, color in paint.key]
        if own:
            columns = min(len(handles), 3 * len(axes) + 1)
            figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
        else:
            axes[0].legend(handles=handles, loc="upper right", fontsize="small")
