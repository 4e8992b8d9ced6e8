PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DEMO := build/demo
DEMO_SPECS := highway-pixels lane-keeping cartpole-l2
# One more than the cores, since tests wait for timeouts, the disk and other processes.
TEST_PROCESSES = $(shell $(BIN)/python -c 'from reinproof.workers.processes import usable_cores; print(usable_cores() + 1)')
PYTEST = $(BIN)/pytest -q --numprocesses $(TEST_PROCESSES) --dist loadfile --no-loadscope-reorder

.PHONY: demo test lint pytest quick benchmarks bytecode

demo: .venv/installed bytecode
	mkdir -p $(DEMO)
	test -f $(DEMO)/demo.key || $(BIN)/reinproof keygen $(DEMO)/demo.key
	$(BIN)/reinproof check $(DEMO_SPECS:%=specs/examples/%.rlspec) --key $(DEMO)/demo.key --out $(DEMO)
	for name in $(DEMO_SPECS); do \
		$(BIN)/reinproof verify $(DEMO)/$$name.cert.json --trust $(DEMO)/demo.key.pub \
			--spec specs/examples/$$name.rlspec || exit; \
	done

test: .venv/installed-for-tests
	$(MAKE) --jobs 2 lint pytest

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-for-tests bytecode
	$(PYTEST)

quick: .venv/installed-for-tests bytecode
	$(PYTEST) -m "not slow"

benchmarks: .venv/installed-for-tests bytecode
	$(BIN)/python -m benchmarks

# An editable install compiles nothing, and where Python may not write bytecode every process would do it again.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q specs certificates checker trainers

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# auto_LiRPA's release pins an old torch; benchmarks/peers/lirpa.py runs it on ours.
.venv/installed-for-tests: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps auto_LiRPA==0.3
	touch $@
