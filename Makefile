PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest
QUALIFY = PYTHONPATH=tests/gpu$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m qualify
NEWEST := $(shell sed -n 's/^version: //p' charts/qgpu/files/scheduler-framework.yaml)
# In framework mode these run only with ALL=1, which keeps CI short.
LONG_IN_BOTH_MODES := $(foreach name,node_faults operator_faults policies,--ignore tests/sandbox/test_$(name).py)

.PHONY: help demo test test-unit test-sandbox test-framework test-node framework bench soak fuzz
.PHONY: test-gpu gpu-kit kubernetes test-integrations test-programs test-newest-node
.PHONY: lint lint-quick lint-go stubs values pins clean

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 20

demo: .venv/.runtime ## a tour on a real control plane; KEEP=1 leaves it running
	@$(BIN)/python examples/demo.py $(if $(filter-out 0,$(KEEP)),--keep)

test: test-unit test-sandbox test-framework test-node ## every tier but the integrations and the GPU

test-unit: .venv/.dev ## the tests that need no cluster
	@$(BIN)/python -m tools.packages unit
	$(PYTEST) tests --ignore tests/sandbox --ignore tests/node --ignore tests/integrations $(ARGS)

test-sandbox: .venv/.dev ## against a real control plane
	$(PYTEST) tests/sandbox -m "not framework" $(ARGS)

test-framework: .venv/.dev ## the Go plugin, alone and on a real control plane
	$(BIN)/python -m tools.framework test
	$(PYTEST) tests/sandbox -m framework $(if $(ALL),,$(LONG_IN_BOTH_MODES)) $(ARGS)

test-node: .venv/.dev ## the image and chart on a real kubelet; needs root
	$(BIN)/python -m tests.node.launch $(ARGS)

test-integrations: test-newest-node test-programs ## the checks that build Kubernetes or fetch others' programs

test-newest-node: .venv/.dev
	QGPU_KUBERNETES_VERSION=$(NEWEST) QGPU_NODE_INTEGRATIONS=1 $(BIN)/python -m tests.node.launch $(ARGS)

test-programs: .venv/.dev
	$(PYTEST) tests/integrations $(ARGS)

kubernetes: .venv/.dev ## compile the newest supported Kubernetes; installs Go if needed
	@QGPU_KUBERNETES_VERSION=$(NEWEST) $(BIN)/python -m tools.framework kubernetes

test-gpu: ## qualify a real GPU with PYTHON's own frameworks; REPORT names the report
	@$(QUALIFY).kit --check || $(MAKE) --no-print-directory gpu-kit
	@$(QUALIFY) $(if $(REPORT),--report "$(REPORT)") $(ARGS)

gpu-kit: .venv/.dev ## prepare build/gpu-kit, so that test-gpu needs no network; ARCH is the GPU machine's
	@PYTHONPATH=tests/gpu $(BIN)/python -m qualify.kit $(if $(ARCH),--arch $(ARCH))

framework: .venv/.runtime ## compile kube-scheduler with qGPU's plugin; installs Go if needed
	@$(BIN)/python -m tools.framework build

bench: .venv/.dev framework ## scheduling speed against stock kube-scheduler; see ARGS=--help
	$(BIN)/python -m benchmarks.scheduling $(ARGS)

soak: .venv/.dev ## churn and faults on two replicas; see ARGS=--help
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: .venv/.dev ## the parsers under atheris; ARGS is the seconds for each
	$(PIP) atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: lint-quick lint-go ## every linter

lint-go: .venv/.dev ## gofmt and go vet; the first run compiles Kubernetes
	$(BIN)/python -m tools.framework lint

lint-quick: .venv/.dev ## every other linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck .ci/run tests/limiter/enter.sh operator/framework/*.sh deviceplugin/toolkit/*.sh
	@$(BIN)/python -m tools.packages lint
	$(MAKE) -C deviceplugin/limiter lint
	$(BIN)/python -m tools.lint_web
	$(BIN)/python -m tools.lint_release
	$(BIN)/python -m tools.links

stubs: .venv/.dev ## regenerate the gRPC stubs from protos/
	$(BIN)/python -m tools.stubs

values: .venv/.dev ## regenerate the chart's values reference and schema
	$(BIN)/python -m tools.values

pins: .venv/.dev ## pin the newest dependencies in constraints.txt
	$(BIN)/uv pip compile --quiet --upgrade --universal --fork-strategy fewest --python-version 3.11 --extra dev --no-annotate \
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
