PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
# Lets the environment of this rule borrow whatever it lacks from .venv.
BORROW = $(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
	> $$(echo $(@D)/lib/*/site-packages)/borrowed.pth

.PHONY: demo test test-slow test-programs test-long test-ecosystem test-floors lint format proto docs findings bench

# Start a server, train predators against it, and draw the result.
demo: .venv/learner
	$(BIN)/python scripts/demo.py

test: .venv/dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

# Tests of several seconds each, such as those that kill and resume a run.
test-slow: .venv/dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'slow and not programs and not long'

# Needs root, and the programs that .ci/run installs.
test-programs: .venv/dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'programs and not long'

# The slowest tests, for which .ci/run has no time. They need what test-programs does, and pdflatex.
test-long: .venv/dev test-floors
	$(BIN)/pytest --numprocesses=2 -m 'long and not ecosystem'

# Tests with other people's environments and trainers. They are too slow for .ci/run, and need root.
test-ecosystem: .venv-ecosystem/ready
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-ecosystem/kernels \
		.venv-ecosystem/bin/python -m pytest --numprocesses=2 -m ecosystem

# Tests of each part, on the lowest version of each dependency that pyproject.toml admits.
test-floors: .venv-floors/ready
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-floors/kernels \
		.venv-floors/bin/python -m pytest --numprocesses=2 --dist=loadfile \
		-m 'not programs and not long' @tests/project/floors.txt

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/generate_stubs.py --check

format: .venv/dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

proto: .venv/dev
	$(BIN)/python scripts/generate_stubs.py

# Fill in the tables of options and the measured numbers of the README and the docs.
docs: .venv/learner
	$(BIN)/python scripts/fill_docs.py

# Also redraw the docs' figures, and write each study's whole report to runs/findings/.
findings: docs
	$(BIN)/python scripts/redraw_findings.py

# Coplay beside its peers. It needs Linux, two cores, and nothing else running.
# JAXMARL=PATH names a checkout of JaxMARL, whose MAPPO is not in its package.
bench: .venv/learner .venv-bench/peers .venv-ecosystem/ready
	$(BIN)/python benchmarks/rivals.py .venv-bench/bin/python
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/seats.py
	$(BIN)/python benchmarks/time_to_win.py $(if $(JAXMARL),--peer .venv-bench/bin/python $(JAXMARL))
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/links.py
	$(BIN)/python benchmarks/neighbours.py
	.venv-ecosystem/bin/python benchmarks/hosting.py

.venv-bench/peers: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python scripts/install_torch.py
	.venv-bench/bin/pip install --constraint constraints.txt --requirement $<
	@touch $@

# The last line borrows what has no floor to test from .venv: Coplay itself, torch and pytest.
.venv-floors/ready: pyproject.toml .venv/dev
	$(BIN)/python -m venv --clear --without-pip .venv-floors
	echo torch | $(BIN)/python -m uv pip install --python .venv-floors --resolution lowest-direct \
		--requirements pyproject.toml --extra learner --extra export --extra ray --extra torchrl --excludes -
	$(BORROW)
	@touch $@

# RLlib needs an older Gymnasium than .venv has.
.venv-ecosystem/ready: tests/ecosystem/requirements.txt .venv/dev
	$(BIN)/python -m venv --clear --without-pip .venv-ecosystem
	$(BORROW)
	.venv-ecosystem/bin/python -m pip install --constraint constraints.txt --requirement $<
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Coplay needs Python 3.11 or later. Name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/learner: pyproject.toml constraints.txt | $(BIN)/pip
	@echo 'Installing Coplay and its learner into .venv: torch, numba, gRPC and smaller libraries.'
	@$(BIN)/python scripts/install_torch.py
	$(INSTALL) '.[learner]'
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo 'Installing Coplay into .venv, with its learner, ONNX, pysc2, Ray, TorchRL and the test tools.'
	@$(BIN)/python scripts/install_torch.py
	$(INSTALL) '.[learner,export,sc2,ray,torchrl,dev]'
	@touch $@ .venv/learner
