PYTHON ?= python3
BIN := .venv/bin
# Named exactly, so that the KL tests keep one reference, and pip can take a CPU build that is at hand.
TORCH := torch==2.13.0
SAMPLE = $$($(BIN)/python -c "import skimage, pathlib; print(pathlib.Path(skimage.__file__).parent / 'data/coffee.png')")

.PHONY: demo test test-slow

demo: .venv/demo-ready
	$(BIN)/flb-edge caption "$(SAMPLE)"

test: .venv/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

test-slow: .venv/test-ready
	$(BIN)/pytest -m slow

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e . scikit-image
	touch $@

.venv/test-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(TORCH) -e ".[heic,serve,eval,adapt,dev]"
	touch $@
