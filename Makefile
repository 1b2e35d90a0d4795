PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test unity lint benchmarks

demo: $(VENV)/.with-product
	$(BIN)/trainer train

test: $(VENV)/.with-test
	$(BIN)/python -m compileall -q agents brains trainer cli.py tests/support  # once, for all the processes that start
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

# Unity's own C#, outside the engine. See tests/unity/README.md.
unity: $(if $(UNITY_KITS),$(VENV)/.with-test)
	$(if $(UNITY_KITS),,$(error Set UNITY_KITS to the folder that holds the built runtime/, engines/ and runners/. See tests/unity/README.md))
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/unity

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/.with-benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The tests are run against this torch. The package itself takes 2.6 to 2.14.
$(VENV)/.with-product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet torch==2.13.0 --editable .
	touch $@

$(VENV)/.with-%: $(VENV)/.with-product
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[test,$*]"
	touch $@
