"""What `python -m sparsearr demo` runs. The benchmarks and tests share its street and its networks."""
