# Each target sets up .venv from Python alone. `lint` also needs Node.js, for the report's scripts.
PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml $(wildcard src/tfstats_arrow/decode/core/*)

.PHONY: demo test test-quick test-oldest lint bench generate notebooks wheel

demo: .venv/installed
	$(BIN)/tfstats summary data/causes/keras_generator.xplane.pb.gz

test: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses auto --dist worksteal

test-quick: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses auto --dist worksteal -m "not slow"

# On the lowest versions that pyproject.toml allows. Tests skip whose tools need newer ones.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > build/oldest/pins.txt
	build/oldest/bin/pip install --quiet --constraint build/oldest/pins.txt --editable ".[dask,keras,notebook,orbax]" \
		gcp-storage-emulator hypothesis "moto[server]" nbclient pillow polars pytest pytest-xdist
	build/oldest/bin/pytest -q --numprocesses auto --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tests/sql_rules.py
	npx --yes oxlint@1 --deny-warnings src/tfstats_arrow/answers/render/html/scripts

# Takes half an hour. BENCH_FLAGS=--tiny only shows that each runs.
bench: .venv/installed-dev
	set -e; for file in $$(grep -l 'argument("--tiny' benchmarks/*.py); do \
		$(BIN)/python -m benchmarks.$$(basename $$file .py) $(BENCH_FLAGS); done

# A manylinux wheel in dist/, for the Python that PYTHON names. auditwheel refuses one without the native decoder.
wheel:
	rm -rf build/wheel
	$(PYTHON) -m venv build/wheel
	build/wheel/bin/pip install --quiet auditwheel patchelf
	build/wheel/bin/pip wheel --quiet --no-deps --no-cache-dir --wheel-dir build/wheel/plain .
	PATH="$(CURDIR)/build/wheel/bin:$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/plain/*.whl

# After a change to protos/, to a table, to a view or to a command.
generate: .venv/installed-dev
	$(BIN)/python protos/build.py
	$(BIN)/python protos/layouts.py
	$(BIN)/python docs/build_reference.py

# After a change to a chart, or to anything that a notebook shows.
notebooks: .venv/installed-dev
	$(BIN)/python notebooks/refresh.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch .venv/installed $@
