PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DEMO := build/demo
DEMO_SPECS := lane-keeping highway-kinematics cartpole-l2

.PHONY: demo test quick benchmarks

demo: .venv/installed
	mkdir -p $(DEMO)
	test -f $(DEMO)/demo.key || $(BIN)/reinproof keygen $(DEMO)/demo.key
	$(BIN)/reinproof check $(DEMO_SPECS:%=specs/examples/%.rlspec) --key $(DEMO)/demo.key --out $(DEMO)
	for name in $(DEMO_SPECS); do \
		$(BIN)/reinproof verify $(DEMO)/$$name.cert.json --trust $(DEMO)/demo.key.pub \
			--spec specs/examples/$$name.rlspec || exit; \
	done

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses auto --dist loadfile

quick: .venv/installed-for-tests
	$(BIN)/pytest -q --numprocesses auto --dist loadfile -m "not slow"

benchmarks: .venv/installed-for-tests
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# auto_LiRPA's release pins an old torch; benchmarks/peers/lirpa.py runs it on ours.
.venv/installed-for-tests: .venv/installed
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps auto_LiRPA==0.3
	touch $@
