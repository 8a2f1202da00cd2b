"""Laying out a figure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._core import checks, extras
from .._core.grid import Grid
from .._core.tensor import SparseTensor
from .._interface.types import ArrayLike
from ._colors import ColorBy, Coloring, Colors, Names, coloring, shading
from ._sample import Sample, sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw(
    x: Grid | SparseTensor | ArrayLike,
    values: SparseTensor | ArrayLike | None = None,
    *,
    by: ColorBy | None = None,
    view: Literal["top", "3d"] = "top",
    names: Names | None = None,
    colors: Colors | None = None,
    entry: int = 0,
    max_points: int | None = 200_000,
    ax: Axes | None = None,
    show: bool = False,
) -> Figure:
    """Draw a sparse tensor or a point cloud, to scale and coloured by its values.

    Parameters
    ----------
    x : SparseTensor, Grid or array_like
        Sites, which are drawn at their centres in space, or `(N, D)` points. They may be on any device.
    values : array_like or SparseTensor, optional
        `(N,)`, `(N, C)` or a tensor on the same sites. The default is a tensor's features, else the height.
    by : {"value", "label", "embedding", "rgb"}, optional
        Colour by a colour bar, by class with a legend, by the first three principal components, or by three
        channels as they are. By default it follows from the values.
    view : {"top", "3d"}
        From the top, higher points cover lower ones.
    names : list or dict, optional
        The legend's name for each label.
    colors : list, dict or str, optional
        A matplotlib colour for each label. For a value, the name of a colour map.
    entry : int
        The batch entry to draw.
    max_points : int or None
        More points than this are thinned at random, the same way every time. `None` draws all.
    ax : matplotlib.axes.Axes, optional
        Your own axes to draw on. For `view="3d"`, make them with `projection="3d"`.
    show : bool
        Open a window, or show the figure in a notebook. Only this uses pyplot.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, or that of `ax`.

    See Also
    --------
    compare

    Examples
    --------
    >>> points = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 5]])
    >>> figure = sa.plot.draw(points, [2, 2, 6], names={2: "ground", 6: "building"})
    >>> figure.savefig("labels.png")
    """
    return _figure(x, {"values": values}, by, view, names, colors, entry, max_points, ax, show)


def compare(
    x: Grid | SparseTensor | ArrayLike,
    prediction: SparseTensor | ArrayLike,
    truth: SparseTensor | ArrayLike,
    *,
    by: ColorBy | None = None,
    view: Literal["top", "3d"] = "top",
    names: Names | None = None,
    colors: Colors | None = None,
    entry: int = 0,
    max_points: int | None = 200_000,
    show: bool = False,
) -> Figure:
    """Draw a prediction beside the truth, with the same points, view and colours.

    Parameters
    ----------
    x : SparseTensor, Grid or array_like
        The sites, or `(N, D)` points.
    prediction, truth : array_like or SparseTensor
        Each `(N,)`, `(N, C)` or a tensor on the same sites. Beside labels, `prediction` may be logits.
    by : {"value", "label", "embedding", "rgb"}, optional
        As in `draw`. By default it follows from `truth`.
    view, names, colors, entry, max_points, show
        As in `draw`.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure of two panels.

    See Also
    --------
    draw

    Examples
    --------
    >>> points = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 5]])
    >>> figure = sa.plot.compare(points, [0, 1, 1], [0, 0, 1], names=["ground", "tree"])
    >>> [ax.get_title() for ax in figure.axes]
    ['Prediction', 'Truth']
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
    is_3d, show = checks.choice(view, "view", ("top", "3d")) == "3d", checks.flag(show, "show")
    shown = sample(x, panels, entry, max_points)
    paint = coloring(shown.values, by, names, colors)
    if ax is None:
        figure, axes = _new_figure(len(panels), is_3d, shown.ndim, show)
    elif not isinstance(ax, extras.import_extra("matplotlib.axes", "plot").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    elif is_3d != (ax.name == "3d"):
        raise ValueError('view="3d" and an ax made with projection="3d" go together; give both or neither')
    else:
        figure, axes = ax.figure, [ax]

    for panel, title in zip(axes, panels, strict=True):
        _set_up_axes(panel, shown, is_3d)
        if len(axes) > 1:
            panel.set_title(title.capitalize(), fontsize="x-large")
    _add_legend(figure, axes, paint, own_figure=ax is None)
    if ax is None:
        figure.get_layout_engine().execute(figure)  # the markers' size follows the panel's
    light = shading(shown.positions)[:, None] if paint.by == "label" and shown.ndim > 2 else 1
    for panel, values, rgb in zip(axes, shown.values, paint.rgb, strict=True):
        _scatter(panel, shown, is_3d, values, rgb * light)
    notes = shown.notes + ["nothing to draw"] * (not len(shown.positions))
    corner = {"xycoords": "axes fraction", "ha": "right", "va": "bottom", "size": "small", "color": "0.4"}
    axes[-1].annotate(", ".join(notes), (0.99, 0.01), backgroundcolor="w", **corner)
    if show:
        extras.import_extra("matplotlib.pyplot", "plot").show()
    return figure


def _new_figure(count: int, is_3d: bool, ndim: int, show: bool) -> tuple[Any, list[Any]]:
    pyplot, plain = "matplotlib.pyplot", "matplotlib.figure"
    make = extras.import_extra(pyplot, "plot").figure if show else extras.import_extra(plain, "plot").Figure
    height = 4.6 if is_3d else 3.5 if ndim == 1 else 6.5
    figure = make(figsize=(0.5 + 6.5 * count, height), dpi=120, layout="constrained")
    if not is_3d:
        return figure, list(figure.subplots(1, count, sharex=True, sharey=True, squeeze=False)[0])
    axes = list(figure.subplots(1, count, subplot_kw={"projection": "3d"}, squeeze=False)[0])
    for other in axes[1:]:
        other.shareview(axes[0])
    return figure, axes


def _set_up_axes(ax: Any, shown: Sample, is_3d: bool) -> None:
    """Set the axes up around the points, to scale."""
    low, extent = _bounding_box(shown)
    if is_3d:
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


def _scatter(ax: Any, shown: Sample, is_3d: bool, values: np.ndarray, rgb: np.ndarray) -> None:
    (x, y, z), (_, extent) = shown.positions.T, _bounding_box(shown)
    panel_size = ax.get_position(original=True).size * ax.figure.bbox.size * 72 / ax.figure.dpi
    style = {"c": rgb, "linewidths": 0, "rasterized": True, "in_layout": False}
    if is_3d:
        size = _marker_area(shown, extent, 1.3 * _zoom(ax, extent, panel_size))
        ax.scatter(x, y, z, s=size, depthshade=False, clip_on=False, **style)
    elif shown.ndim == 1:  # the other axis is free for the value
        ax.scatter(x, values[:, 0].astype(float) if values.shape[1] == 1 else y, s=16, **style)
    else:
        size = _marker_area(shown, extent, min(panel_size / extent[:2]))
        ax.scatter(x, y, s=size, marker="o" if shown.cell is None else "s", **style)


def _zoom(ax: Any, extent: np.ndarray, panel_size: np.ndarray) -> float:
    """Fill the panel, where matplotlib would fit a cube into a square. Gives printer's points to a unit."""
    ax.set_box_aspect(tuple(extent))  # it would scale an array in place
    matrix = ax.get_proj()
    steps = matrix[:2, :3] / matrix[3, 3] * min(panel_size) / ax.viewLim.width  # on the page, along each axis
    zoom = 0.96 * min(panel_size / (abs(steps) @ extent))
    ax.set_box_aspect(tuple(extent), zoom=zoom)
    return zoom * np.linalg.norm(steps[0])


def _bounding_box(shown: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The low corner and the size of a box around the points, with no side of zero."""
    points = shown.positions if len(shown.positions) else np.zeros((1, 3))
    low, high = points.min(axis=0), points.max(axis=0)
    extent = high - low + (shown.cell or 0)
    extent = np.maximum(extent, max(extent.max() / 20 or 1, 1e-9 * abs(points).max()))
    return (low + high - extent) / 2, extent


def _marker_area(shown: Sample, extent: np.ndarray, scale: float) -> float:
    """The area of markers that just cover a surface, at `scale` printer's points to a unit."""
    if shown.cell is not None:
        return (shown.cell * scale + 0.5) ** 2
    spacing = np.sqrt(extent[0] * extent[1] / max(len(shown.positions), 1))
    return np.clip(2.2 * scale * spacing, 0.8, 6) ** 2


def _add_legend(figure: Any, axes: list[Any], paint: Coloring, own_figure: bool) -> None:
    if paint.by == "value" and paint.key is not None:
        (low, high), (smallest, largest) = paint.key.get_clim(), paint.key.get_array()
        extend = ["neither", "min", "max", "both"][int(smallest < low) + 2 * int(largest > high)]
        figure.colorbar(paint.key, ax=axes, shrink=0.7, aspect=30, extend=extend, panchor=False)
    elif paint.key:
        patch = extras.import_extra("matplotlib.patches", "plot").Patch
        handles = [patch(facecolor=color, label=name) for name, color in paint.key]
        if own_figure:
            columns = min(len(handles), 3 * len(axes) + 1)
            figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
        else:
            axes[0].legend(handles=handles, loc="upper right", fontsize="small")
