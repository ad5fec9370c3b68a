PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-live lint docs bench

demo: $(READY)
	$(BIN)/routecli compare

test: lint
	$(BIN)/pytest -q -n auto

# Needs llama.cpp's llama-server, and downloads a 270 MB model once.
test-live: $(READY)
	$(BIN)/pip install --quiet gguf huggingface_hub safetensors
	$(BIN)/pytest -q tests/live/real_model_checks.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/generate.py

bench: $(READY)
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks $(ONLY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
