# Each target sets up what it needs in .venv, except gpu-report, which installs nothing and so runs offline.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
BUILD_INPUTS := pyproject.toml setup.py CMakeLists.txt csrc/configure.py $(wildcard csrc/c*/*)

.PHONY: demo test lint docs sanitize bench gpu-report build/as-installed

demo: .venv/.base
	$(BIN)/btrkernels demo --out demo --overwrite

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/.dev build/as-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/as-installed && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache .
	cd build/as-installed && ../../$(BIN)/lint-imports --no-cache

# The pages keep their places, so that a link serves both in the repository and on the site.
docs: .venv/.dev build/as-installed
	rm -rf build/pages && mkdir -p build/pages && cp -R *.md LICENSE docs examples build/pages
	$(BIN)/python -m mkdocs build

# For the tools that read the source without running it: models/ lies inside the package, as it is installed.
build/as-installed:
	rm -rf $@ && mkdir -p $@
	cp -Rp btrkernels bench csrc examples _btrkernels_command.py pyproject.toml $@ && cp -Rp models $@/btrkernels

# The operators' tests on a copy of the package whose CPU kernels are built with AddressSanitizer. Needs GCC.
sanitize: .venv/.dev
	rm -rf build/asan
	BTRKERNELS_CUDA=0 $(BIN)/python -m bench.gpu_report.build build/asan -DBTRKERNELS_ASAN=ON -DCMAKE_BUILD_TYPE=None
	cd build/asan && ASAN_OPTIONS=detect_leaks=0 OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		../../$(BIN)/pytest --quiet --capture=sys --numprocesses 2 tests/ops -k "cpu-on-cpu or test_cpu_kernels"

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

gpu-report:
	$(PYTHON) -m bench.gpu_report $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --no-compile --editable .
	touch $@

# Asked for by name, the package is found installed, so pip adds the extra and compiles nothing.
.venv/.dev: pyproject.toml | .venv/.base
	$(BIN)/pip install --no-compile 'btrkernels[dev]'
	touch $@
