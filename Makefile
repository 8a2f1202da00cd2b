# Each target makes the environment it needs. Pass options as in `make bench ARGS="--quick"`.
PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv/.installed
	.venv/bin/python -m sparsearr demo $(ARGS)

test: .venv/.installed
	.venv/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# The benchmark has its own environment, so that the tests run without PyTorch.
.venv/.installed: EXTRAS = test,lint
.venv-bench/.installed: EXTRAS = bench
.venv/.installed .venv-bench/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRAS)]"
	touch $@
