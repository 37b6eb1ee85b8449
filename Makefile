PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: demo test test-all test-slow test-lowest lint docs

demo: .venv/core
	$(BIN)/evalgate demo

test: lint
	$(BIN)/pytest -q -n auto -m 'not slow'

test-all: test test-slow test-lowest

test-slow: .venv/dev
	$(BIN)/pytest -q -n auto -m slow

# Here each command builds its pydantic models on first use, as it does for users.
# The command reference is written with the newest click, which shortens help in another way.
test-lowest: $(LOWEST)/ready
	EVALGATE_TESTS_LAZY_MODELS=1 $(LOWEST)/bin/pytest -q -n auto -m 'not slow' \
		-k 'not the_command_reference_is_current'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/python -m tests.product.reference

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,prices,embeddings]'
	touch $@

# The tests' own libraries must be old enough to fit. uv finds such versions far sooner than pip.
$(LOWEST)/ready: pyproject.toml .ci/lowest-versions | $(BIN)/python
	$(BIN)/python -m venv --clear $(LOWEST)
	$(BIN)/python .ci/lowest-versions > $(LOWEST)/constraints.txt
	$(BIN)/python -m pip install --quiet --target $(LOWEST)/uv uv
	$(LOWEST)/uv/bin/uv pip install --quiet --python $(LOWEST)/bin/python \
		--constraints $(LOWEST)/constraints.txt --editable '.[dev,prices,embeddings]'
	touch $@
