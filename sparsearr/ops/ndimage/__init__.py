"""The operations of `sa.ndimage`."""
