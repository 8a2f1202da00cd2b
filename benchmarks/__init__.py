"""sparsearr timed beside its peers: `python -m benchmarks`. docs/benchmarks.md has the method."""
