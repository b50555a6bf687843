# `make demo` and `make test` need only Python 3.11 or later. Everything goes into .venv.
# The system's Python comes first: every account can run it, and it is built for speed.
SUITS := -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell /usr/bin/python3 $(SUITS) 2>/dev/null && echo /usr/bin/python3 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# An editable install has no bytecode, and where Python may write none, each command would compile.
COMPILE := $(BIN)/python -m compileall -q cli dashboards events formats pinning services workers
BENCHMARKS := side_by_side stalls memory unlike_clusters large_pool \
  scheduler_core recovery owner windows moving workflows software \
  executor one_cluster accounting "accounting --ends-only" monthly_report large_pages \
  office_month gpu_memory

# Tests that start no pool, job or display.
QUICK := tests/formats tests/pinning tests/dashboards tests/events tests/services tests/simulation \
  tests/test_source.py tests/workers/core

.PHONY: demo check test deb exe icons test-vm chaos lint bench install clean

demo: install
	@$(COMPILE)
	$(BIN)/lull demo

check: .venv/test.installed .venv/lint.installed
	@$(COMPILE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	SEEDS=0-19 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 $(QUICK)

test: .venv/test.installed
	@$(COMPILE)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
	  -m 'not cgroups'
	$(BIN)/pytest -m cgroups

deb:
	debian/make-deb

exe: install
	$(BIN)/python deploy/windows/build.py

# This needs librsvg2-bin. Its results are committed.
icons:
	for svg in workers/lull_workers/tray/icons/*.svg; do \
	  rsvg-convert --width 64 --output $${svg%.svg}.png $$svg; done

test-vm: .venv/test.installed deb
	@$(COMPILE)
	$(BIN)/pytest --verbose --exitfirst tests/vm/test_package.py
	$(BIN)/pytest --verbose tests/vm/test_suspend.py
	tests/vm/run

chaos: .venv/test.installed
	CHAOS_ROUNDS=4 CHAOS_JOBS=250 $(BIN)/pytest tests/system/test_chaos.py
	FAILOVERS=50 $(BIN)/pytest --capture no tests/system/test_failover.py
	SEEDS=0-2999 $(BIN)/pytest tests/simulation

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --config-file tests/mypy/win32.ini
	$(BIN)/mypy --config-file tests/mypy/darwin.ini
	$(BIN)/lint-imports

# One that misses its aim does not stop the others.
bench: .venv/test.installed
	@$(COMPILE)
	@missed=0; for each in $(BENCHMARKS); do set -- $$each; echo; echo "== $$each"; \
	  $(BIN)/python -u benchmarks/$$1.py $$2 || missed=1; done; exit $$missed

install: .venv/lull.installed

clean:
	rm -rf .venv dist

.venv/lull.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "Lull needs Python 3.11 or later. Name one: make demo PYTHON=python3.11" >&2; exit 1; }
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || \
	  { echo "This Python cannot make a venv. On Debian and Ubuntu: apt install python3-venv" >&2; exit 1; }
	$(INSTALL) '.[fetch-redis]'
	@touch $@

.venv/test.installed: .venv/lull.installed
	$(INSTALL) '.[test]'
	@$(INSTALL) '.[oracles]' || echo "HTCondor's Python bindings are missing; their tests will be skipped."
	@touch $@

.venv/lint.installed: .venv/lull.installed
	$(INSTALL) '.[lint]'
	@touch $@
