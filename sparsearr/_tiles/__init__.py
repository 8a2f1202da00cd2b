"""Tiled inference, for clouds too large for one call."""
