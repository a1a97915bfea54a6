PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PLAIN := PYTHONPATH="$(CURDIR)/build/plain"

.PHONY: run compile test test-plain test-slow test-ray test-vms test-systemd mutation lint reference experiments bench

run: compile
	PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/quickstart.sh

compile: $(INSTALLED)
	@$(BIN)/python -m building.in_place
	@$(BIN)/python -m compileall -q src

test: compile
	$(BIN)/pytest -n 2

# On a copy of the sources, since Python prefers a compiled module to the source beside it.
test-plain: $(INSTALLED)
	rm -rf build/plain && mkdir -p build && cp -R src build/plain
	find build/plain -name '*.so' -delete
	$(PLAIN) $(BIN)/evenhand --version | grep -q 'not compiled'
	$(PLAIN) $(BIN)/pytest -n 2 tests/engine tests/replay tests/market

test-slow: compile
	$(BIN)/pytest -n 2 -m slow

test-ray: compile
	tests/offline.sh $(BIN)/pytest -m ray

test-vms: compile
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt libvirt-python
	$(BIN)/python -m tests.grub_disk
	tests/offline.sh $(BIN)/pytest -m vms

test-systemd: compile
	$(BIN)/pytest -m systemd

mutation: $(INSTALLED)
	$(BIN)/python -m tests.mutation $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: compile
	$(BIN)/python -m tests.public.reference

experiments: compile
	$(BIN)/python -m experiments

bench: compile .peers/.installed
	tests/offline.sh $(BIN)/python -m benchmarks $(ARGS)

.peers/.installed:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --disable-pip-version-check accasim==1.1.3 hyperqueue==0.27.0
	touch $@

$(INSTALLED): pyproject.toml constraints.txt $(wildcard examples/*.*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
