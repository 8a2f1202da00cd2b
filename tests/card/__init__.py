"""Everything that needs a real GPU, in one command: `python -m tests.card --out DIR [PART ...]`.

It makes no environment and needs no network. What needs a missing package is skipped, and said to be.
"""
