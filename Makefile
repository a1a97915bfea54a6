PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-slow test-ray test-vms lint experiments

run: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/quickstart.sh

test: $(INSTALLED)
	$(BIN)/pytest -n 2

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow

test-ray: $(INSTALLED)
	tests/offline.sh $(BIN)/pytest -m ray

test-vms: $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt libvirt-python
	tests/offline.sh $(BIN)/pytest -m vms

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

experiments: $(INSTALLED)
	$(BIN)/python -m experiments

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
