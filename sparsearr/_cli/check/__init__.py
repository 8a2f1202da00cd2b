"""`python -m sparsearr check`: what is installed, and whether a GPU gives the CPU's results."""
