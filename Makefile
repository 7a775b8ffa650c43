# Each target sets up what it needs on Debian or Ubuntu: system packages, .venv and phytoscan itself.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PACKAGES := core simulation reconstruction traits acquisition calibration segmentation app

# Open3D's libraries, the firmware's compiler and simulator, a screen for the projector's window, and CloudCompare.
TEST_DEBS := libusb-1.0-0 libegl1 libgl1 libgomp1 gcc libc6-dev gcc-avr avr-libc libsimavr-dev libelf-dev xvfb \
  cloudcompare
TORCH_CPU := $(shell grep '^torch==' constraints.txt)+cpu
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT = $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends

.PHONY: demo test lint bench wheel-check system constraints

demo: .venv/installed
	$(BIN)/phytoscan demo -o out/demo-$$(date +%Y%m%d-%H%M%S)

test: .venv/installed-dev system
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# mypy and import-linter do not follow setuptools' mapping of this folder to `phytoscan`; a link does it for them.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/links && ln -sfn "$(CURDIR)" .venv/links/phytoscan
	cd .venv/links && ../bin/mypy --config-file "$(CURDIR)/pyproject.toml" $(addprefix -p phytoscan.,$(PACKAGES))
	cd .venv/links && ../bin/lint-imports --config "$(CURDIR)/pyproject.toml" --no-cache

bench: .venv/installed-dev system
	$(BIN)/python -m benchmarks $(ARGS)

# ARGS=git installs the last commit from a git URL instead.
wheel-check: .venv/installed-dev
	bash .ci/check-wheel $(ARGS)

# Ubuntu packs Chromium only as a snap, so there the browser tests use an installed browser or skip.
system:
	@if command -v apt-get >/dev/null; then \
	  debs="$(TEST_DEBS) $$(grep -qx 'ID=debian' /etc/os-release && echo chromium)"; \
	  [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $$debs 2>&1 | sort -u)" = installed ] || { $(APT) $$debs; }; \
	fi

constraints: .venv/installed-dev
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "phytoscan needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) $(notdir $(PYTHON))-venv; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing phytoscan into .venv. The first time takes a few minutes."
	$(PIP) --editable .
	@$(BIN)/python -m compileall -q $(PACKAGES)
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing phytoscan and its test tools into .venv. The first time takes a few minutes."
# On Linux, PyPI's PyTorch brings several GB of CUDA. Take the CPU build, from pip's own sources if they have it.
	@[ "$$(uname)" != Linux ] || $(BIN)/pip show --quiet torch 2>/dev/null \
	  || $(PIP) --no-deps '$(TORCH_CPU)' 2>/dev/null \
	  || $(PIP) --no-deps '$(TORCH_CPU)' --index-url https://download.pytorch.org/whl/cpu
	$(PIP) --editable '.[dev]'
	@$(BIN)/python -m compileall -q $(PACKAGES)
	@touch $@ .venv/installed
