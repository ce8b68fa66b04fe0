PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-llama test-package lint papers install

demo: install
	$(BIN)/thoughts optimize keywords --trials 4 --candidates 4 --demos 6 --test 16 --set max_tokens=128 --out demo.json

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Against a real server. Put llama.cpp's llama-server on the PATH first.
test-llama: install
	$(BIN)/pytest -m llama_server

# A wheel and a git URL of the last commit, each in a clean environment.
test-package: install
	$(BIN)/pytest -m package

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The papers' own packages, for benchmarks/latency.py. They need an old openai, and none of their other pins.
papers:
	$(PYTHON) -m venv .venv-papers
	.venv-papers/bin/pip install --quiet openai==0.27.7 backoff numpy pandas sympy
	.venv-papers/bin/pip install --quiet --no-deps tree-of-thoughts-llm==0.1.0 graph-of-thoughts==0.0.2

install: .venv/installed

# torch is pinned to the release that the engine's tolerances were measured on.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[local,train,postgres,dev]"
	touch $@
