# `make demo` and `make test` work on a fresh clone: each installs what it lacks into .venv/ and .tools/.

# The first that really runs and is new enough: a version manager's shim may exist and still refuse.
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do $$p $(NEW_ENOUGH) 2>/dev/null && break; done; echo $$p)
BIN := .venv/bin
# In their own order, the modules of a package share its system instead of starting it again.
PYTEST_ARGS ?= --numprocesses 2 --dist loadscope --no-loadscope-reorder
# PyTorch's rendezvous listens on every address, so it is given a network that has only one, and no container.
ONLY_LOOPBACK ?= FABRIC_TEST_CONTAINERS=never PATH="$(CURDIR)/.tools/bin:$$PATH" unshare --map-root-user --net sh -c 'busybox ip link set lo up && exec "$$@"' sh

.PHONY: bench help demo test slow bytecode lint format schemas tools pins faults chaos upgrade frameworks finetune kubelet clean

help:  ## List the targets
	@awk -F':.*## ' '/^[a-z]+:.*## /{printf "make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: .venv/installed-all  ## Start Fabric, run the examples and show their timelines
	@$(BIN)/python scripts/install_tools.py nats-server redis-server
	@$(BIN)/python examples/demo.py

test: lint tools bytecode  ## Lint, and the tests that take under 20 minutes together
	$(BIN)/pytest -m 'not slow' $(PYTEST_ARGS)

slow: tools bytecode  ## The tests that kill, restore or install a whole system
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

# Tests start hundreds of processes, and with PYTHONDONTWRITEBYTECODE each would compile the source.
bytecode: .venv/installed-dev
	$(BIN)/python -m compileall -q services schemas

lint: .venv/installed-dev  ## Format, lint, types, import boundaries, and stale schemas
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m fabric_schemas.export --check
	$(BIN)/python scripts/draw_lifecycle.py --check
	$(BIN)/python scripts/write_reasons.py --check

format: .venv/installed-dev  ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

schemas: .venv/installed-dev  ## Write the JSON Schema and AsyncAPI files and the generated pages again
	$(BIN)/python -m fabric_schemas.export
	$(BIN)/python scripts/draw_lifecycle.py
	$(BIN)/python scripts/write_reasons.py

tools: .venv/installed-dev  ## Install the servers that the tests run
	$(BIN)/python scripts/install_tools.py

pins: | $(BIN)/uv  ## Pin new dependencies in constraints.txt; UPGRADE=--upgrade moves the others too
	$(BIN)/uv pip compile --quiet --system-certs --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev $(UPGRADE) --output-file constraints.txt pyproject.toml

faults: .venv/installed-dev  ## Simulate 10,000 seeds of faults; ARGS='--seed N' replays one
	$(BIN)/python -m tests.faults.simulation --seeds 10000 $(ARGS)

chaos: bytecode  ## Run jobs through faults and check the outcome; ARGS=--help lists the sizes
	@$(BIN)/python scripts/install_tools.py nats-server nats-server-cluster redis-server weed
	$(BIN)/python -m tests.chaos $(ARGS)

upgrade: bytecode  ## Upgrade from 0.1.0 under load, roll back and upgrade again; ARGS go to pytest
	@$(BIN)/python scripts/install_tools.py nats-server redis-server
	$(BIN)/pytest tests/upgrade --capture no --timeout 1800 $(ARGS)

frameworks: tools .tools/frameworks/installed  ## Train with real PyTorch, Lightning and Accelerate; ARGS go to pytest
	$(ONLY_LOOPBACK) $(BIN)/pytest tests/frameworks $(ARGS)

finetune: tools  ## Run the fine-tune of the examples, which downloads its packages and its model
	$(BIN)/pytest tests/finetune

kubelet: .venv/installed-dev  ## Run jobs on a real kubelet in QEMU (Debian, x86-64); ARGS='-k name' picks tests
	@$(BIN)/python scripts/install_tools.py nats-server redis-server weed docker-registry \
		etcd kube-apiserver kube-scheduler kube-controller-manager kubectl
	@$(BIN)/python -m tests.kubelet.disk
	$(BIN)/pytest tests/kubelet --verbose --timeout 1200 $(ARGS)

bench: tools bytecode  ## Measure speed and memory, in about an hour. BENCH_ARGS='--scale 0.05' tries it small
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

clean:  ## Remove what the other targets installed
	rm -rf .venv .tools .fabric dist

$(BIN)/uv:
	@$(PYTHON) $(NEW_ENOUGH) || \
		{ echo "Fabric needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -m venv .venv || { echo "On Debian or Ubuntu: sudo apt-get install python3-venv"; exit 1; }
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable '.[$*]'
	@touch $@

.tools/frameworks/installed: tests/frameworks/requirements.txt
	$(PYTHON) -m venv .tools/frameworks
	.tools/frameworks/bin/pip install --quiet --requirement $<
	@touch $@
