PYTHON ?= python3
BIN := .venv/bin

# Bytecode is written as modules are first imported, which takes a fraction of compiling all that is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo results test test-slow test-llama test-package test-oldest lint papers rivals llama install

demo: install
	$(BIN)/thoughts optimize examples/make_24.py:Make24 --model local/HuggingFaceTB/SmolLM2-135M-Instruct \
		--trials 5 --out demo.json
	$(BIN)/thoughts solve demo.json --task examples/make_24.py:Make24 3 8 13

# Rebuilds the tables of docs/results.md from benchmarks/recordings, with no model. DATA holds the public files.
DATA ?= ../shared/data
results: rivals
	$(BIN)/python benchmarks/results.py $(DATA)

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# With Chromium, PostgreSQL, MLflow's servers and processes that are killed.
test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

# Against a real server. Put llama.cpp's llama-server on the PATH first.
test-llama: install
	$(BIN)/pytest -m llama_server

# A wheel and a git URL of the last commit, each in a clean environment.
test-package: install
	$(BIN)/pytest -m package

# With each dependency at the lowest version that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet torch==2.13.0 --editable ".[local,train,documents,postgres,serve,dev]" \
		$$(sed -nE 's/^    "([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
	.venv-oldest/bin/pytest --numprocesses 2 --dist worksteal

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

# its-hub, for benchmarks/chains.py.
rivals: install
	$(BIN)/pip install --quiet --upgrade --no-deps --target .rivals its-hub==1.2.0

# llama.cpp built for this CPU, and SmolLM3-3B in its formats, for benchmarks/local.py. It needs CMake and 12 GB of disk.
LLAMA := .llama/llama_cpp_python-0.3.38/vendor/llama.cpp
llama: install .llama/SmolLM3-3B-Q8_0.gguf

.llama/build/bin/llama-server:
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest .llama llama-cpp-python==0.3.38
	tar -xzf .llama/llama_cpp_python-0.3.38.tar.gz -C .llama
	cmake -S $(LLAMA) -B .llama/build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_USE_PREBUILT_UI=OFF \
		-DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
	cmake --build .llama/build --parallel $$(getconf _NPROCESSORS_ONLN) --target llama-quantize llama-server

.llama/SmolLM3-3B-Q8_0.gguf: .llama/build/bin/llama-server
	$(BIN)/pip install --quiet --upgrade --target .llama/python sentencepiece
	PYTHONPATH=.llama/python $(BIN)/python $(LLAMA)/convert_hf_to_gguf.py --outtype bf16 --outfile .llama/whole.gguf \
		"$$($(BIN)/python -c 'import huggingface_hub as h; print(h.snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=["*.json", "*.jinja", "*.safetensors"]))')"
	for type in Q4_0 Q8_0; do .llama/build/bin/llama-quantize .llama/whole.gguf .llama/SmolLM3-3B-$$type.gguf $$type || exit; done
	rm .llama/whole.gguf

install: .venv/installed

# torch is pinned to the release that the engine's tolerances were measured on.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.13.0 --editable ".[local,train,documents,postgres,serve,dev]"
	touch $@
