"""Explicit gradients: the decorator that gives a function its `.vjp`, and the check of one."""
