PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint mutations

demo: $(VENV)/installed
	cd "$$(mktemp -d)" && pwd \
	&& "$(BIN)/opgen" new-op swish_gate --formula "x * sigmoid(1.702 * x) * y" --platform cpu --platform cambricon \
	&& "$(BIN)/opgen" add-platform embedding --platform ascend950 \
	&& "$(BIN)/opgen" verify

test: lint
	"$(BIN)/opgen" generate --check
	"$(BIN)/pytest" -n auto

mutations: $(VENV)/installed
	"$(BIN)/python" benchmarks/mutation/score.py

lint: $(VENV)/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
