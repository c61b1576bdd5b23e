PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test lint docs lowest setup

demo: $(VENV)/.base
	$(BIN)/hierisk decode examples/products.scores.csv --hierarchy examples/products.hierarchy.txt

test: $(VENV)/.test
	$(BIN)/pytest -n 2

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

lowest:
	PYTHON=$(PYTHON) .ci/lowest

# Everything that the targets above need, in one install.
setup: | $(BIN)/pip
	$(INSTALL) ".[test,lint,docs]"
	@touch $(addprefix $(VENV)/.,base test lint docs)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An empty file records each install, which is repeated when pyproject.toml changes.
$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@
