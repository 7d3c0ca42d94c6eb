# `make demo` and `make test` work on a fresh clone: each installs what it lacks into .venv/ and .tools/.

# The first that really runs and is new enough: a version manager's shim may exist and still refuse.
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do $$p $(NEW_ENOUGH) 2>/dev/null && break; done; echo $$p)
BIN := .venv/bin
PYTEST_ARGS ?= --numprocesses 2 --dist loadscope

.PHONY: bench help demo test lint format schemas tools pins faults chaos clean

help:  ## List the targets
	@awk -F':.*## ' '/^[a-z]+:.*## /{printf "make %-8s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: .venv/installed-all  ## Start Fabric, run the examples and show their timelines
	@$(BIN)/python scripts/install_tools.py nats-server redis-server
	@$(BIN)/python examples/demo.py

test: lint tools  ## Everything that CI runs
	$(BIN)/pytest $(PYTEST_ARGS)

lint: .venv/installed-dev  ## Format, lint, types, import boundaries, and stale schemas
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m fabric_schemas.export --check

format: .venv/installed-dev  ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

schemas: .venv/installed-dev  ## Write the JSON Schema and AsyncAPI files again
	$(BIN)/python -m fabric_schemas.export

tools: .venv/installed-dev  ## Install the servers that the tests run
	$(BIN)/python scripts/install_tools.py

pins: | $(BIN)/uv  ## Pin new dependencies in constraints.txt; UPGRADE=--upgrade moves the others too
	$(BIN)/uv pip compile --quiet --native-tls --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev $(UPGRADE) --output-file constraints.txt pyproject.toml

faults: .venv/installed-dev  ## Simulate 10,000 seeds of faults; ARGS='--seed N' replays one
	$(BIN)/python -m tests.faults.simulation --seeds 10000 $(ARGS)

chaos: .venv/installed-dev  ## Run jobs through faults and check the outcome; ARGS=--help lists the sizes
	@$(BIN)/python scripts/install_tools.py nats-server nats-server-cluster redis-server weed
	$(BIN)/python -m tests.chaos $(ARGS)

bench: tools  ## Measure speed and memory, in about 40 minutes. BENCH_ARGS='--scale 0.05' tries it small
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

clean:  ## Remove what the other targets installed
	rm -rf .venv .tools .fabric dist

$(BIN)/uv:
	@$(PYTHON) $(NEW_ENOUGH) || \
		{ echo "Fabric needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -m venv .venv || { echo "On Debian or Ubuntu: sudo apt-get install python3-venv"; exit 1; }
	$(BIN)/python -m pip install --quiet uv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --native-tls --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable '.[$*]'
	@touch $@
