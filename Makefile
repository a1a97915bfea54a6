PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-slow test-ray test-vms lint reference experiments bench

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

reference: $(INSTALLED)
	$(BIN)/python -m tests.public.reference

experiments: $(INSTALLED)
	$(BIN)/python -m experiments

bench: $(INSTALLED) .peers/.installed
	tests/offline.sh $(BIN)/python -m benchmarks $(ARGS)

.peers/.installed:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --disable-pip-version-check accasim==1.1.3 hyperqueue==0.27.0
	touch $@

$(INSTALLED): pyproject.toml constraints.txt $(wildcard examples/*.*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
