PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest

.PHONY: help demo test test-unit test-sandbox test-node soak fuzz lint stubs values pins clean

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: .venv/.runtime ## a tour on a real control plane; KEEP=1 leaves it running
	@$(BIN)/python examples/demo.py $(if $(filter-out 0,$(KEEP)),--keep)

test: test-unit test-sandbox test-node ## every tier

test-unit: .venv/.dev ## the tests that need no cluster
	@$(BIN)/python -m tools.packages unit
	$(PYTEST) tests --ignore tests/sandbox --ignore tests/node $(ARGS)

test-sandbox: .venv/.dev ## against a real control plane
	$(PYTEST) tests/sandbox $(ARGS)

test-node: .venv/.dev ## the image and chart on a real kubelet; needs root
	$(BIN)/python -m tests.node.launch $(ARGS)

soak: .venv/.dev ## 5,000 pods and 100 faults on two replicas; see ARGS=--help
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: .venv/.dev ## the parsers under atheris; ARGS is the seconds for each
	$(PIP) atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: .venv/.dev ## every linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck .ci/run tests/limiter/enter.sh
	@$(BIN)/python -m tools.packages lint
	$(MAKE) -C deviceplugin/limiter lint
	$(BIN)/python -m tools.lint_release

stubs: .venv/.dev ## regenerate the gRPC stubs from protos/
	$(BIN)/python -m tools.stubs

values: .venv/.dev ## regenerate the chart's values reference and schema
	$(BIN)/python -m tools.values

pins: .venv/.dev ## pin the newest dependencies in constraints.txt
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command "make pins" pyproject.toml --output-file constraints.txt

clean: ## end the sandbox and remove what the targets made
	if [ -x $(BIN)/qgpu ]; then $(BIN)/qgpu sandbox down; fi
	rm -rf .venv .sandbox build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "qGPU needs Python 3.11 or later; name one with: make PYTHON=python3.12"; exit 1; }
	@$(PYTHON) -m venv .venv || { rm -rf .venv; echo "On Debian and Ubuntu, install python3-venv."; exit 1; }

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing qGPU into .venv (about a minute)"
	@$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing qGPU and its development tools into .venv"
	@$(PIP) --editable '.[dev]'
	@touch $@ .venv/.runtime
