PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark

demo: .venv/ready
	$(BIN)/rtdic demo $(ARGS)

test: .venv/ready
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/zensical build --strict --clean

benchmark: .venv/ready
	$(BIN)/python -m tools.benchmark $(ARGS)

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
