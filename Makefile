# Each target makes the environment it needs. Pass options as in `make bench ARGS="--quick"`.
PYTHON ?= python3
# The extras that bring CuPy. For a driver older than CUDA 13, set them to cuda12 before the first run.
TEST_CUDA ?= test-cuda
BENCH_CUDA ?= cuda13

PYTEST = .venv/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal
INSTALL = $(@D)/bin/python -m pip install --quiet --no-compile --disable-pip-version-check

.PHONY: demo test test-cuda test-variants test-arm test-interop test-wheel lint docs bench bench-host bench-cuda

demo: .venv/.demo
	.venv/bin/python -m sparsearr demo $(ARGS)

test: .venv/.cuda
	$(PYTEST) $(ARGS)

# The part of `make test` that compiles the CUDA kernels, emulates them, and runs them where there is a GPU.
test-cuda: .venv/.cuda
	$(PYTEST) -k "cuda or cupy or emulat" $(ARGS)

# Every CUDA variant for every architecture, and every CPU family for other vector units and with bounds checking.
# This fails where CuPy is missing.
test-variants: .venv/.cuda
	SPARSEARR_ALL_VARIANTS=1 $(PYTEST) tests/cpu/test_targets.py tests/cuda/test_compile.py $(ARGS)

# A sample of every family's tests on an emulated Arm CPU, or the tests in ARGS. It is slow, so CI leaves it out.
test-arm: .venv/.installed
	.venv/bin/python tests/arm.py $(ARGS)

# The adapters for PyTorch and JAX, and the layers that stand in for spconv and MinkowskiEngine.
test-interop: .venv-interop/.installed
	.venv-interop/bin/python -m pytest tests/interop/frameworks tests/compat $(ARGS)

# Builds the distributions, and tries the wheel in a new environment outside the checkout.
test-wheel: .venv/.installed
	.venv/bin/python -m tests.wheel

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# The manual and the docstrings as a searchable site. Open build/site/index.html.
docs: .venv-docs/.installed
	.venv-docs/bin/sphinx-build --quiet --fresh-env --conf-dir docs/_site . build/site $(ARGS)

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# This needs CuPy but no card.
bench-host: .venv/.cuda
	.venv/bin/python -m benchmarks --only gpu_host --only gpu_counts $(ARGS)

bench-cuda: .venv-bench-cuda/.installed
	.venv-bench-cuda/bin/python -m benchmarks --device cuda $(ARGS)

# The benchmarks and the adapters have their own environments, so that `make test` runs without PyTorch.
.venv/.demo: EXTRAS = io
.venv/.installed: EXTRAS = test,lint
.venv-interop/.installed: EXTRAS = test-interop
.venv-docs/.installed: EXTRAS = docs
.venv-bench/.installed: EXTRAS = bench
.venv-bench-cuda/.installed: EXTRAS = bench-cuda,$(BENCH_CUDA)
.venv/.demo .venv/.installed .venv-interop/.installed .venv-docs/.installed .venv-bench/.installed .venv-bench-cuda/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(INSTALL) --editable ".[$(EXTRAS)]"
	touch $@

# CuPy has no wheel for some platforms, such as macOS. There the other tests go on without it.
.venv/.cuda: .venv/.installed
	$(INSTALL) --only-binary :all: --editable ".[$(TEST_CUDA)]" && touch $@ \
		|| echo "CuPy did not install, so the tests that need it will be skipped."
