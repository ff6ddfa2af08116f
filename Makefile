BIN := .venv/bin
PYTHON ?= python3
# These depend on leases, shares or the machine's count of processes, so nothing runs beside them.
ALONE := $(patsubst %,tests/system/test_%.py,chaos engine failures fairness gvisor many_machines plan_recovery)

.PHONY: setup demo test test-full test-system chaos soak lint bench lock

setup: .venv/installed
	@$(BIN)/skillcell prepare >/dev/null || { scripts/apt-install mmdebstrap && $(BIN)/skillcell prepare >/dev/null; }
	@$(BIN)/skillcell model fetch >/dev/null

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --constraint requirements.lock uv; }
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --requirements requirements.lock --editable .
	touch $@

demo: setup
	@$(BIN)/python scripts/demo.py

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit tests/integration tests/acceptance

test-full: test lint test-system

# What needs root or more servers.
test-system: setup
	scripts/install-test-tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/system $(addprefix --ignore=,$(ALONE))
	$(BIN)/pytest $(ALONE)

chaos: setup
	scripts/install-test-tools
	$(BIN)/python -m tests.chaos.run $(SEED)

soak: setup
	$(BIN)/python -m tests.chaos.soak

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	scripts/install-bench-tools
	$(BIN)/python -m benchmarks $(ONLY)

lock: .venv/installed
	$(BIN)/uv pip compile --quiet --universal --all-extras --no-header --no-annotate --python-version 3.11 \
		pyproject.toml --output-file requirements.lock
