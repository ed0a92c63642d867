# Each target first installs what it needs into .venv: the Python in .python-version, and the pinned
# versions in constraints.txt. If uv is not on PATH, it is installed into .uv with any python3.
DATA ?= ../shared/data/vqa-med-2019
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt

export ORT_DISABLE_TELEMETRY := 1
# Trust the certificates that the operating system trusts, as pip does behind a hospital's proxy.
export UV_SYSTEM_CERTS ?= 1

.PHONY: serve test lint bench constraints

serve: .venv/.has-base
	$(BIN)/radvqa serve $(ARGS)

test: .venv/.has-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks --data $(DATA) $(ARGS)

constraints: | $(UV)
	$(UV) pip compile --quiet --universal --upgrade --all-extras --no-annotate pyproject.toml \
		--custom-compile-command 'make constraints' --output-file constraints.txt

.uv/bin/uv:
	python3 -m pip install --quiet --only-binary :all: --target .uv uv

.venv/.has-python: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	touch $@

.venv/.has-base: pyproject.toml constraints.txt .venv/.has-python
	$(INSTALL) --compile-bytecode --editable .
	touch $@

.venv/.has-dev .venv/.has-bench: .venv/.has-%: pyproject.toml constraints.txt .venv/.has-python
	$(INSTALL) --compile-bytecode --editable '.[$*]'
	touch $@
