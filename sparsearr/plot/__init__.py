"""Pictures of tensors and clouds. They need the `[plot]` extra, which is imported when you first draw."""

from ._figures import compare, draw

__all__ = ["compare", "draw"]
