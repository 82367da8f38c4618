PYTHON ?= python3
BIN := .venv/bin
UV := .venv/uv/bin/uv
export UV_COMPILE_BYTECODE ?= 1
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
BUILT_FROM := core/pyproject.toml core/Cargo.toml $(shell find core/src -name '*.rs')

.PHONY: setup demo cross-host test test-all test-newest test-newest-agents test-3.14 test-lowest lint lint-workflows rust model-check reference dist

setup: .venv/.ready

demo: setup
	$(BIN)/resumebench run demo $(if $(OUT),--out "$(OUT)")

cross-host: setup
	scripts/cross_host.sh $(if $(OUT),--out "$(OUT)")

PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile
test: .venv/.ready-dev
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

test-all: .venv/.ready-dev
	$(PYTEST) $(PYTEST_ARGS)

test-newest: .venv/.ready-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" core/tests/newest.sh

test-newest-agents: .venv/.ready-dev
	NEWEST=1 WHOLE=1 $(BIN)/pytest tests/adapters/test_adapters.py -k every_behaviour

# Quick slices of the tests, each in an environment that lasts as long as it does.
PYTHON_3_14 ?= python3.14
test-3.14: setup
	UV=$(UV) scripts/test_slice.sh $(PYTHON_3_14) pinned

test-lowest: setup
	UV=$(UV) scripts/test_slice.sh $(BIN)/python lowest

lint: .venv/.ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ACTIONLINT ?= actionlint
lint-workflows:
	$(ACTIONLINT)

rust:
	for crate in core core/model; do (cd $$crate && cargo fmt --check \
		&& cargo clippy --quiet --all-targets --all-features -- -D warnings \
		&& cargo test --quiet) || exit 1; done

MODEL_CHECK := cargo run --quiet --manifest-path core/model/Cargo.toml --
model-check:
	$(MODEL_CHECK) safeguards
	$(MODEL_CHECK) faults
	$(MODEL_CHECK) companions
	$(MODEL_CHECK) contract --tasks 10 --values 4 --resumes 5 --crashes 6 --strays 5
	$(MODEL_CHECK) gate --workers 4 --steps 3
	$(MODEL_CHECK) payments --width 2
	$(MODEL_CHECK) approvals --identities
	$(MODEL_CHECK) approvals --other-details
	$(MODEL_CHECK) approvals --renames --expiry

# A run of `paper` cut down for the repository: histories packed, pages and logs left out.
# docs/results.md is written from it.
REFERENCE := results/reference
reference: setup
	rm -rf $(REFERENCE)
	$(BIN)/resumebench paper --out $(REFERENCE)
	scripts/pack_reference.sh $(REFERENCE)
	$(BIN)/python scripts/results_page.py $(REFERENCE) docs/results.md

# Sdists and wheels of both distributions. docs/install.md says what a Rust target takes.
ARCHITECTURES ?= x86_64 aarch64
dist: .venv/dist/.ready
	PATH="$(CURDIR)/.venv/dist/bin:$(CURDIR)/$(dir $(UV)):$$PATH" scripts/dist.sh $(ARCHITECTURES)

# Debian's python3 has no ensurepip without python3-venv, but may well have pip.
$(UV):
	@$(PYTHON) -m venv .venv 2>/dev/null || $(PYTHON) -m venv --without-pip .venv
	@$(BIN)/python -m pip install --quiet --target .venv/uv uv 2>/dev/null \
		|| $(PYTHON) -m pip install --quiet --target .venv/uv uv \
		|| { echo "make setup needs pip. On Debian: apt install python3-venv" >&2; exit 1; }

# The build hook would compile the gate, which the next rule does as it installs the gate's command.
.venv/.packages: pyproject.toml | $(UV)
	@echo "Installing into .venv."
	HATCH_BUILD_NO_HOOKS=1 $(INSTALL) --group pins --reinstall-package resumebench --editable .
	@touch $@

.venv/.ready: .venv/.packages $(BUILT_FROM)
	@echo "Compiling the gate; the first time takes a few minutes."
	$(INSTALL) --reinstall-package resumegate --editable core
	@touch $@

# A dependency group in an environment of its own, such as a real server for tests/servers:
# .venv/ag-ui/.ready, or .venv/aegra/.ready with PYTHON=python3.12.
.venv/%/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python --group $*
	@touch $@

.venv/.ready-dev: .venv/.ready
	$(INSTALL) --group pins --group dev
	@touch $@
