PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint e2e soak bench safeguards model-check picture

demo: .venv/.product
	@$(BIN)/shardctl demo $(ARGS)

# The tests start hundreds of processes, and mostly wait for them, so there are more workers than cores.
# Cached bytecode, a lazier Go collector and one thread for each Go program all save CPU time.
PYTEST := PYTHONDONTWRITEBYTECODE= GOGC=400 GOMAXPROCS=1 $(BIN)/pytest --dist loadgroup

test: .venv/.dev
	$(PYTEST) -n 6 -m "not extended" $(ARGS)

test-all: test
	$(PYTEST) -n 4 -m extended $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scenarios.safeguards --stale-only

e2e: .venv/.dev
	$(if $(and $(filter command line,$(origin KUBECONFIG)),$(IMAGE)),,$(error Name a cluster that is for this test alone, and shardctl's image: make e2e KUBECONFIG=FILE IMAGE=shardctl:dev))
	$(BIN)/python -m scenarios.e2e --kubeconfig "$(KUBECONFIG)" --image "$(IMAGE)" $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m scenarios.chaos $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m scenarios.bench $(ARGS)

safeguards: .venv/.dev
	$(BIN)/python -m scenarios.safeguards $(ARGS)

picture: .venv/.dev
	$(BIN)/python -m scenarios.picture

model-check:
	$(PYTHON) -m scenarios.model_check

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	@echo "Installing shardctl into .venv"
	@$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.product
