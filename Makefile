# Each target sets up what it needs in .venv, except gpu-report, which installs nothing and so runs offline.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
BUILD_INPUTS := pyproject.toml setup.py CMakeLists.txt $(wildcard csrc/*/*)

.PHONY: demo test lint sanitize bench gpu-report

demo: .venv/.base
	$(BIN)/btrkernels demo --out demo --overwrite

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

# mypy and import-linter get the source as it is installed, with models/ inside the package.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -Rp btrkernels bench _btrkernels_command.py pyproject.toml build/typed && cp -Rp models build/typed/btrkernels
	cd build/typed && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache .
	cd build/typed && ../../$(BIN)/lint-imports --no-cache

# The operators' tests on a copy of the package whose CPU kernels are built with AddressSanitizer. Needs GCC.
sanitize: .venv/.dev
	rm -rf build/asan && mkdir -p build/asan && cp -R btrkernels tests pyproject.toml build/asan
	rm -f build/asan/btrkernels/*.so
	BTRKERNELS_CUDA=0 $(BIN)/cmake -GNinja -S . -B build/asan/cmake --log-level=WARNING -DBTRKERNELS_ASAN=ON \
		-DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$(CURDIR)/build/asan/btrkernels" \
		-DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
	$(BIN)/cmake --build build/asan/cmake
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

.venv/.dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --no-compile --editable '.[dev]'
	touch .venv/.base $@
