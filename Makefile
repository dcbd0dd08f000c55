PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
# Named exactly, so that the KL tests keep one reference, and pip can take a CPU build that is at hand.
TORCH := torch==2.13.0
SAMPLE = $$($(BIN)/python -c "import skimage, pathlib; print(pathlib.Path(skimage.__file__).parent / 'data/coffee.png')")
# Only the tests need ggml's RPC back end, which has no authentication, so users' builds leave it out.
TEST_FLAGS := -DGGML_RPC=ON -DGGML_RPC_RDMA=OFF

.PHONY: demo test test-slow test-arm dist

demo: .venv/demo-ready
	$(BIN)/flb-edge caption "$(SAMPLE)"

test: .venv/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest

test-slow: .venv/test-ready
	$(BIN)/pytest -m slow

test-arm: .venv/test-ready
	$(BIN)/python -m benchmarks arm

dist: | $(BIN)/pip
	$(PIP) install build
	rm -f dist/flb_edge-*.whl dist/llama_cpp_python-*.tar.gz
	$(BIN)/python -m build --wheel --outdir dist .
	$(BIN)/python -m build --sdist --outdir dist patches

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "flb-edge needs Python 3.10 or later: name one with PYTHON=")'
	$(PYTHON) -m venv .venv

# The version in patches/pyproject.toml changes whenever a patch does.
.venv/engine: patches/pyproject.toml | $(BIN)/pip
	@$(BIN)/python patches/builder/machine.py
	$(PIP) install ./patches
	touch $@

.venv/test-engine: patches/pyproject.toml | $(BIN)/pip
	@$(BIN)/python patches/builder/machine.py
	CMAKE_ARGS="$(TEST_FLAGS) $$CMAKE_ARGS" $(PIP) install ./patches
	touch .venv/engine $@

.venv/demo-ready: pyproject.toml .venv/engine
	$(PIP) install -e . scikit-image
	touch $@

.venv/test-ready: pyproject.toml .venv/test-engine
	$(PIP) install $(TORCH) -e ".[heic,jxl,raw,video,serve,eval,adapt,dev]"
	touch $@
