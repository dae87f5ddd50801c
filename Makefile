# Each target sets up what it needs in .venv, so a fresh clone needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu lint clean

demo: .venv/with-examples
	$(BIN)/python examples/train_classifier.py

test: .venv/with-test
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal

# On the first GPU: the whole op table and random programs, against the CPU. Compiling the kernels
# takes most of the time, so several processes share the card.
test-gpu: .venv/with-test .venv/with-cuda
	TAPE_TEST_GPU=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 16 --dist worksteal tests/devices/cuda

# The types of optional libraries are checked too, so mypy needs what the tests do.
lint: .venv/with-lint .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# A stamp for each extra, which a change of dependencies outdates.
.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
