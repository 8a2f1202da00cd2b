"""The commands of `python -m sparsearr`."""
