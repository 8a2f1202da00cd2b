"""From values to colours, on one scale for all the panels of a figure."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._core import checks, extras

ColorBy: TypeAlias = Literal["value", "label", "embedding", "rgb"]
Names: TypeAlias = Sequence[str] | Mapping[int, str] | np.ndarray
_Color: TypeAlias = str | Sequence[float] | np.ndarray
Colors: TypeAlias = str | Sequence[_Color] | Mapping[int, _Color] | np.ndarray

GREY = (0.72, 0.72, 0.72)
MAX_LABELS = 20  # a legend lists no more, and integers with more values than this are a quantity
_MAX_LISTED = 1 << 20


class Coloring(NamedTuple):
    by: str
    rgb: np.ndarray
    """`(panels, N, 3)`, from 0 to 1."""
    key: Any = None
    """For labels, the legend's `(name, colour)` pairs. For a value, the colour bar's scale."""


def coloring(panels: list[np.ndarray], by: str | None, names: Any, colors: Any) -> Coloring:
    by = _guess(panels[-1], names) if by is None else by
    checks.choice(by, "by", ("value", "label", "embedding", "rgb"))
    if by == "label":
        values = np.concatenate([_labels(panel) for panel in panels])
        rgb, legend = _by_label(values, _mapping(names, "names"), _mapping(colors, "colors"))
        return Coloring(by, rgb.reshape(len(panels), len(panels[0]), 3), legend)
    if names is not None:
        raise ValueError(f'names are for labels, not for by="{by}"')
    if panels[0].shape != panels[-1].shape:
        raise ValueError(f"prediction has {panels[0].shape[1]} channels, but truth has {panels[-1].shape[1]}")
    values, key = np.concatenate(panels, dtype=np.float64), None
    known = np.isfinite(values).all(axis=1)
    rgb = np.full((len(values), 3), GREY)
    if by == "rgb" and values.shape[1] != 3:
        raise ValueError(f'by="rgb" needs 3 channels, not {values.shape[1]}')
    if known.any() and by == "value":
        rgb[known], key = _by_value(values[known], colors)
    elif known.any():
        rgb[known] = (_by_embedding if by == "embedding" else _as_rgb)(values[known])
    return Coloring(by, rgb.reshape(len(panels), len(panels[0]), 3), key)


def _guess(values: np.ndarray, names: Any) -> str:
    if names is not None:
        return "label"
    if values.shape[1] > 1:
        return "embedding"
    return "label" if values.dtype.kind in "biu" and len(np.unique(values)) <= MAX_LABELS else "value"


def _mapping(given: Any, name: str) -> dict[int, Any]:
    if given is None or isinstance(given, Mapping):
        return {checks.integer(k, f"a key of {name}", -(2**63), 2**63): v for k, v in (given or {}).items()}
    if isinstance(given, str) or not (isinstance(given, Sequence) or checks.length(given) is not None):
        raise TypeError(f"{name} must be a list or a dictionary by label, not {given!r}")
    if (checks.length(given) or 0) > _MAX_LISTED:
        raise ValueError(f"{name} lists more than {_MAX_LISTED:,} labels; give a dictionary of those in use")
    return dict(enumerate(given))


def _labels(values: np.ndarray) -> np.ndarray:
    """Several channels are scores. Every row without a label gets -1."""
    if values.shape[1] > 1:
        return np.where(np.isnan(values).any(axis=1), -1, values.argmax(axis=1))
    labels = values[:, 0]
    if labels.dtype.kind == "f":
        labels = np.where(np.isfinite(labels), labels, -1)
        if (odd := (labels % 1 != 0) | (abs(labels) >= 2**63)).any():
            raise ValueError(f'labels must be integers, not {labels[odd][0]}; try by="value"')
    return np.maximum(labels.astype(np.int64), -1)


def _by_label(labels: np.ndarray, names: dict[int, Any], colors: dict[int, Any]) -> tuple[np.ndarray, list]:
    matplotlib = extras.import_extra("matplotlib", "plot")
    tab20 = matplotlib.colormaps["tab20"].colors
    palette = [color for color in tab20[::2] + tab20[1::2] if len(set(color)) > 1]  # grey is for no label
    present, index = np.unique(labels, return_inverse=True)
    # Small labels keep their colour from picture to picture. Others take turns.
    listed = sorted({*present.tolist(), *names} - {-1})
    place = {label: label if listed[-1] < len(palette) else i for i, label in enumerate(listed)}
    default = {label: palette[i % len(palette)] for label, i in place.items()} | {-1: GREY}
    try:
        table = {k: matplotlib.colors.to_rgb(colors.get(k, default[k])) for k in present.tolist()}
    except (TypeError, ValueError) as error:
        raise ValueError(f'colors must hold colours such as "red" or (1, 0, 0): {error}') from None
    names = {-1: "no label"} | names
    legend = [(str(names.get(k, k)), table[k]) for k in sorted(table, key=lambda label: (label < 0, label))]
    if len(legend) > MAX_LABELS:
        legend[MAX_LABELS - 1 :] = [(f"and {len(legend) - MAX_LABELS + 1:,} more", "none")]
    return np.reshape(list(table.values()), (-1, 3))[index], legend


def _by_value(values: np.ndarray, colors: Any) -> tuple[np.ndarray, Any]:
    values = values[:, 0] if values.shape[1] == 1 else np.hypot.reduce(values, axis=1)
    if colors is not None and not isinstance(colors, str):
        raise TypeError(f'for a value, colors must name a colour map, such as "magma", not {colors!r}')
    if colors and colors not in extras.import_extra("matplotlib", "plot").colormaps:
        raise ValueError(
            f'colors must name one of matplotlib\'s colour maps, such as "magma", not {colors!r}'
        )
    scale = extras.import_extra("matplotlib.cm", "plot").ScalarMappable(cmap=colors or "viridis")
    scale.set_clim(*_limits(values))
    scale.set_array(np.array([values.min(), values.max()]))
    return scale.to_rgba(values)[:, :3], scale


def _by_embedding(values: np.ndarray) -> np.ndarray:
    """The first three principal components, each stretched over one of red, green and blue."""
    values = values / (abs(values).max() or 1)
    centred = values - values.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    rgb = np.full((len(values), 3), 0.5)
    for channel, (variance, axis) in enumerate(zip(variances[:-4:-1], axes.T[::-1], strict=False)):
        if variance > max(1e-10 * variances[-1], 1e-24 * len(values)):  # or it is rounding error
            component = centred @ (axis * np.sign(axis[abs(axis).argmax()]))  # `eigh` may give either sign
            rgb[:, channel] = np.interp(component, _limits(component), (0.05, 0.95))
    return rgb


def _as_rgb(values: np.ndarray) -> np.ndarray:
    return np.clip(values / next((full for full in (1, 255) if values.max() <= full), 65535), 0, 1)


def _limits(values: np.ndarray) -> tuple[float, float]:
    """A range that a few outliers do not stretch."""
    for low, high in np.percentile(values, [[1, 99], [0, 100]], method="nearest"):
        if low < high:
            return low, high
    return low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2


def shading(positions: np.ndarray) -> np.ndarray:
    """Each point's brightness, as points of one flat colour show no shape.

    It is less where the surface through its neighbours faces away from the light, and beneath other points.
    """
    from scipy.ndimage import gaussian_filter
    from scipy.spatial import KDTree

    if len(positions) < 100:
        return np.ones(len(positions))
    positions = positions - positions.min(axis=0)
    positions *= 100 / (positions.max() or 1)
    near = positions[KDTree(positions).query(positions, 16)[1]]
    near -= near.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][:, :, 0]
    lit = np.minimum(0.62 + 0.5 * abs(normals @ [-0.3, -0.52, 0.8]), 1)

    tops, cells = np.zeros((201, 201)), tuple((2 * positions[:, :2]).astype(int).T)
    np.maximum.at(tops, cells, positions[:, 2])
    return lit * np.interp(gaussian_filter(tops, 2)[cells] - positions[:, 2], (0.3, 8), (1, 0.75))
