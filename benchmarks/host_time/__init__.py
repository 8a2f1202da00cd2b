"""Timing the host's share of GPU work on a machine with no card. `suites/gpu_host.py` runs it."""
