PYTHON ?= python3
BIN := .venv/bin
# Touched once pip has finished, so that an interrupted install is done again.
RUNTIME := .venv/.runtime
DEVELOPMENT := .venv/.development
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

TOOLS ?= .tools
export TOOLS

.PHONY: demo tools test test-slow test-cluster test-vllm test-lerobot lint docs bench

demo: $(RUNTIME)
	$(BIN)/flora demo

tools: $(TOOLS)/cluster/.installed $(TOOLS)/llama/.installed $(TOOLS)/ollama/.installed

test: $(DEVELOPMENT)
	$(BIN)/python -m tests.support.fetch_model
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m 'not slow' $(ARGS)

test-slow: $(DEVELOPMENT) $(TOOLS)/llama/.installed $(TOOLS)/ollama/.installed
	$(BIN)/python -m tests.support.fetch_model
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

test-cluster: $(DEVELOPMENT) $(TOOLS)/cluster/.installed
	$(BIN)/pytest tests/cluster $(ARGS)

test-vllm: $(DEVELOPMENT) $(TOOLS)/vllm/.installed
	$(BIN)/python -m tests.support.fetch_model
	$(BIN)/pytest tests/renderer $(ARGS)

test-lerobot: $(DEVELOPMENT) $(TOOLS)/lerobot/.installed
	LEROBOT_PYTHON=$(abspath $(TOOLS))/lerobot/bin/python LEROBOT_V2_PACKAGES=$(abspath $(TOOLS))/lerobot/v2 \
		$(BIN)/pytest tests/export -k real_lerobot $(ARGS)

lint: $(DEVELOPMENT)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEVELOPMENT) $(TOOLS)/s3/.installed $(TOOLS)/metaworld/.installed $(TOOLS)/xgrammar/.installed
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(DEVELOPMENT)
	$(BIN)/python -m tests.support.reference

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Flora needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(RUNTIME): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Flora in .venv. The first time takes a few minutes."
	$(INSTALL) -e '.[local]'
	touch $@

$(DEVELOPMENT): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Flora and its test tools in .venv. The first time takes a few minutes."
	$(INSTALL) -e '.[dev]'
	touch $@ $(RUNTIME)

$(TOOLS)/cluster/.installed:
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
		kubernetes-server kubernetes-client etcd postgresql openssl
	touch $@

$(TOOLS)/llama/.installed:
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge 'llama.cpp=*=cpu*'
	touch $@

$(TOOLS)/ollama/.installed:
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge 'ollama=*=cpu*'
	touch $@

$(TOOLS)/xgrammar/.installed: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $(@D) xgrammar==0.2.9 apache-tvm-ffi
	touch $@

$(TOOLS)/s3/.installed:
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge seaweedfs
	touch $@

# It renders through Debian's libosmesa6.
$(TOOLS)/metaworld/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'metaworld==3.1.*' av packaging pyarrow
	touch $@

$(TOOLS)/vllm/.installed: tests/renderer/install.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $<
	touch $@

# v2 has the last LeRobot that reads that layout, with the libraries that it was made for.
$(TOOLS)/lerobot/.installed:
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
		python=3.12 pip 'pytorch=2.10=cpu*' 'torchvision=*=cpu*'
	$(@D)/bin/pip install --quiet 'lerobot[dataset,training]==0.7.1'
	$(@D)/bin/pip install --quiet --no-deps --target $(@D)/v2 lerobot==0.3.3 datasets==3.6.0 \
		huggingface_hub==0.34.4 fsspec==2025.3.0 dill==0.3.8 multiprocess==0.70.16 deepdiff orderly-set
	touch $@
