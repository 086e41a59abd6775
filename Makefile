PYTHON ?= python3
PYTHON313 ?= python3.13
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# The tests start hundreds of processes. Let Python keep what it compiles, or each compiles it again.
unexport PYTHONDONTWRITEBYTECODE
PYTEST = $(1)/bin/python -m pytest -n auto --dist worksteal
SAMPLE = $(call PYTEST,$(1)) --sample --assert=plain

.PHONY: run test test-lowest test-3.13 lint bench faults constraints

run: .venv/run.stamp
	$(BIN)/mailsvc serve --dev

test: lint
	$(call PYTEST,.venv)

# A sample of the tests, on the lowest versions that pyproject.toml allows. The test tools stay pinned.
test-lowest: .venv/test.stamp
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest -c constraints.txt pip -e '.[dev]'
	$(BIN)/uv pip compile --quiet --python .venv/lowest --resolution lowest-direct --no-deps \
		--extra postgres --extra chat pyproject.toml -o .venv/lowest/versions.txt
	$(BIN)/uv pip install --quiet --python .venv/lowest -r .venv/lowest/versions.txt
	$(call SAMPLE,.venv/lowest)

# The same sample on the Python that the image uses.
test-3.13: .venv/test.stamp
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(PYTHON313) .venv/3.13
	$(BIN)/uv pip install --quiet --python .venv/3.13 -c constraints.txt pip -e '.[dev]'
	$(call SAMPLE,.venv/3.13)

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.throughput --chart docs/images/throughput.svg

faults: .venv/test.stamp
	$(BIN)/python -m faults

# Pins the newest versions that fit. The file holds names and versions only.
constraints: .venv/test.stamp
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	touch $@

# Most modules of the test tools are never imported, and compiling them is most of the wait.
.venv/test.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile -e '.[dev]'
	touch $@ .venv/run.stamp

.venv/bench.stamp: .venv/test.stamp
	$(INSTALL) -e '.[bench]'
	touch $@
