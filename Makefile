# Unset, the target is rlbake.toml's, or else cuda.
TARGET ?=
ARGS ?=
PYTHON ?= python3

NOX := .venv/bin/nox

.PHONY: help image push smoke gpu-check demo bench test-fast test-py310 test-docker test test-all coverage clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

image: .venv/ready ## build an image: TARGET=cuda, ARGS="--src . --tag mine"
	@$(NOX) -s image -- $(TARGET) $(ARGS)

push: .venv/ready ## push an image to ECR: TARGET=cuda, ARGS="--region us-west-2"
	@$(NOX) -s push -- $(TARGET) $(ARGS)

smoke: .venv/ready ## smoke-test an image: TARGET=cuda, ARGS="--tier cpu"
	@$(NOX) -s smoke -- $(TARGET) $(ARGS)

demo: .venv/ready ## build cuda, then rehearse GRPO on two nodes into runs/demo/
	@$(NOX) -s demo

gpu-check: ## the gpu tier's checks, with this machine's own torch and no Docker: PYTHON=python3
	@PYTHONPATH=$(CURDIR)/entrypoint$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) gpu_check.py

bench: .venv/ready ## compare rlbake with the alternatives: ARGS="cluster --runs 5"
	@$(NOX) -s bench -- $(ARGS)

test-fast: .venv/ready ## lint, types and the tests that need no Docker
	@$(NOX) -s lint test-fast -- $(ARGS)

test-py310: .venv/ready ## rlboot's tests on Python 3.10
	@$(NOX) -s test-py310 -- $(ARGS)

test-docker: .venv/ready ## clusters of slim containers and one cuda rehearsal
	@$(NOX) -s test-docker -- $(ARGS)

test: .venv/ready ## test-fast, test-py310 and test-docker
	@$(NOX) -s lint test -- $(ARGS)

test-all: .venv/ready ## every test, the long ones too
	@$(NOX) -s lint test-all -- $(ARGS)

coverage: .venv/ready ## test-fast, with a coverage report in .cov/html/
	@$(NOX) -s lint coverage -- $(ARGS)

clean: ## remove the virtual environment and the tools' caches
	rm -rf .venv .nox .cov .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache dist

.venv/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "rlbake needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 1; }
	@echo "Installing rlbake and its tools into .venv" >&2
	@$(PYTHON) -m venv .venv || \
		{ echo "Could not make .venv. On Debian and Ubuntu: apt-get install python3-venv" >&2; exit 1; }
	@.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@# The launcher's tests read verl's source and settings, and never import it.
	@.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps verl==0.9.1
	@touch $@
