PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
STOCK := drivers/jfm_drivers/stock
# A file's tests stay in one worker, so that they share its fixtures. `make test WORKERS=` runs one by one.
WORKERS ?= --numprocesses 2 --dist loadfile

# The tests start some eighty interpreters, each of which would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest check bench stock

demo: .venv/.plain
	$(BIN)/jfm demo

test: .venv/.dev
	$(BIN)/pytest $(WORKERS)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(WORKERS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/jfm bench

# The calibrations and models that --mock and --sim bring with them.
stock: .venv/.plain
	mkdir -p build
	$(BIN)/jfm calibrate --sim --out $(STOCK)/finger.calibration.json --overwrite
	$(BIN)/jfm record --sim --out build/finger.h5 --overwrite
	$(BIN)/jfm train build/finger.h5 --out $(STOCK)/finger.onnx --overwrite
	$(BIN)/jfm calibrate --sim --hand --out $(STOCK)/hand.calibration.json --overwrite
	$(BIN)/jfm record --sim --hand --out build/hand.h5 --overwrite
	$(BIN)/jfm train build/hand.h5 --out $(STOCK)/hand.onnx --overwrite

.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".$(if $(filter plain,$*),,[$*])"
	touch $@

# Each floor in pyproject.toml becomes a pin. Indirect dependencies get their newest version, as a user's would.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[A-Za-z][^"]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/floors.txt --editable ".[dev]"
	touch $@
