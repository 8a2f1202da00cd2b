"""Image processing on sparse volumes, under the names of `scipy.ndimage` and scikit-image."""

from .ops.ndimage.distance import distance_transform_edt
from .ops.ndimage.filters import gaussian_filter
from .ops.ndimage.morphology import binary_closing, binary_dilation, binary_erosion, binary_opening
from .ops.ndimage.regions import label, regionprops, remove_small_objects
from .ops.ndimage.surface import isosurface

__all__ = [
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_opening",
    "distance_transform_edt",
    "gaussian_filter",
    "isosurface",
    "label",
    "regionprops",
    "remove_small_objects",
]
