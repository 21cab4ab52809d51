# Every target installs what it needs. docs/testing.md describes them.

PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.installed
RIG := $(BIN)/python -m tests.rig
# Two steps, because `eval "$(...)"` would hide a failure to come up.
WITH_RIG := exports=$$($(RIG) up) && eval "$$exports" &&

.PHONY: demo lint unit test test-slow test-engines benchmark docs catalog rig rig-down rig-clean

demo: $(VENV)
	$(WITH_RIG) vbuild build --cuda 12.9 --python 3.12

lint: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/vbuild render --check

unit: $(VENV)
	$(BIN)/pytest -n 2 --dist worksteal tests/unit

test: lint unit
	$(WITH_RIG) pytest -n 2 --dist loadfile tests/real

test-slow: $(VENV)
	$(WITH_RIG) pytest -n 2 -m slow tests/real

test-engines: $(VENV)
	$(WITH_RIG) pytest -n 2 --dist loadgroup tests/engines

benchmark: $(VENV)
	$(WITH_RIG) python -m benchmarks

docs: $(VENV)
	$(BIN)/python -m tests.support.generated_docs

catalog: $(VENV)
	$(BIN)/python -m tests.support.catalog

rig: $(VENV)
	@$(RIG) up

# Stopping needs only the standard library, so it works without the venv.
rig-down:
	@$(PYTHON) -m tests.rig down

rig-clean:
	@$(PYTHON) -m tests.rig clean

# Output goes to stderr, because the output of `make -s rig` is evaluated. Under the lock, a
# second make finds the first one's work done.
$(VENV): pyproject.toml constraints.txt
	@mkdir -p .venv
	@$(if $(shell command -v flock),flock .venv) $(MAKE) -s install-venv >&2

.PHONY: install-venv
install-venv:
	@set -e; \
	if [ -z "$$(find pyproject.toml constraints.txt -newer $(VENV) 2>&1)" ]; then exit 0; fi; \
	if ! $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
		echo "$(PYTHON) cannot make a venv: installing python3-venv with apt-get"; \
		apt-get update -qq && apt-get install -qq --yes python3-venv || \
		{ echo "Install Python 3.10 or later with its venv module, and try again."; exit 1; }; \
	fi; \
	echo "Installing vbuild and its development tools in .venv"; \
	[ -x $(BIN)/pip ] || $(PYTHON) -m venv .venv; \
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'; \
	touch $(VENV)
