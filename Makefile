PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PLAIN := PYTHONPATH="$(CURDIR)/build/plain"
SCENARIOS := engine/test_scenarios.py engine/test_agreement.py engine/test_balanced.py \
  engine/test_house_rules.py replay/test_simulate.py market/test_solve.py

.PHONY: run compile test test-plain test-slow test-thorough test-ray test-vms test-systemd test-slurm test-torch test-beds mutation lint reference experiments bench

run: compile
	PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/quickstart.sh

compile: $(INSTALLED)
	@$(BIN)/python -m building.in_place
	@$(BIN)/python -m compileall -q src

test: compile
	$(BIN)/pytest -n 2 --dist worksteal

# On a copy of the sources, since Python prefers a compiled module to the source beside it.
test-plain: $(INSTALLED)
	rm -rf build/plain && mkdir -p build/plain
	tar -C src --exclude='*.so' --exclude=__pycache__ -cf - . | tar -C build/plain -xf -
	$(PLAIN) $(BIN)/evenhand --version | grep -q 'not compiled'
	$(PLAIN) $(BIN)/pytest $(addprefix tests/,$(SCENARIOS))

test-slow: compile
	$(BIN)/pytest -n 2 --dist worksteal -m 'slow and not thorough'

test-thorough: compile
	$(BIN)/pytest -n 2 --dist worksteal -m thorough

test-ray: compile
	tests/offline.sh $(BIN)/pytest -m 'ray and not torch'

test-vms: compile
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt libvirt-python
	$(BIN)/python -m tests.grub_disk
	tests/offline.sh $(BIN)/pytest -m vms

test-systemd: compile
	$(BIN)/pytest -m systemd

test-slurm: compile build/slurm/whole build/clients/.installed
	tests/offline.sh $(BIN)/pytest -m slurm

test-torch: compile build/torch/bin/torchrun
	TORCH="$(CURDIR)/build/torch" tests/offline.sh $(BIN)/pytest -m torch

# What the tests download. It takes no compiled module, so it can run beside `make compile`.
test-beds: $(INSTALLED) build/slurm/whole build/clients/.installed
	$(BIN)/python -m tests.systemd.image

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

bench: compile .peers/.installed build/slurm/whole
	tests/offline.sh $(BIN)/python -m benchmarks $(ARGS)

build/slurm/whole:
	$(PYTHON) -m tests.slurm.real

build/clients/.installed: tests/slurm/clients/requirements.txt
	$(PYTHON) -m venv build/clients
	build/clients/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

build/torch/bin/torchrun:
	micromamba create --yes --prefix "$(CURDIR)/build/torch" -c conda-forge python=3.11 pytorch-cpu lightning

.peers/.installed:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --disable-pip-version-check accasim==1.1.3 hyperqueue==0.27.0
	touch $@

$(INSTALLED): pyproject.toml constraints.txt $(wildcard examples/*.*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
