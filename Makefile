# Each target makes the virtual environment that it needs. Python 3.11 or newer is all it takes.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench fuzz clean

demo: $(VENV)/has-feedmill
	$(BIN)/feedmill demo $(ARGS)

test: $(VENV)/has-feedmill $(VENV)/has-group-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/has-feedmill $(VENV)/has-group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS=serve shows the site at http://127.0.0.1:8000, and rebuilds it after each change.
docs: $(VENV)/has-feedmill $(VENV)/has-group-docs
	$(BIN)/mkdocs $(or $(ARGS),build)

bench: $(VENV)/has-feedmill $(VENV)/has-group-bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/has-feedmill $(VENV)/has-group-fuzz
	$(BIN)/python -m fuzz $(ARGS)

clean:
	rm -rf $(VENV) build src/*.egg-info src/feedmill/kernels/_native.* src/feedmill/kernels/_turbo.*

$(VENV)/has-pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
	"feedmill needs Python 3.11 or newer; choose one with make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	@touch $@

$(VENV)/has-feedmill: $(VENV)/has-pip pyproject.toml setup.py $(wildcard src/feedmill/kernels/c/*.[ch] src/feedmill/kernels/c/*/*)
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# A dependency group of pyproject.toml.
$(VENV)/has-group-%: $(VENV)/has-pip pyproject.toml
	$(BIN)/python -m pip install --quiet --group $*
	@touch $@
