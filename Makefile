# Each target sets up all that it needs. Environments and compiler caches live in CACHE.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/foveal
BUILD ?= build
PYTHON ?= python3

DEV := $(CACHE)/dev
PEERS := $(CACHE)/peers

export PATH := $(DEV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/python
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

PYTEST := -m pytest -q --numprocesses 2 --dist loadfile
VARIANT_TESTS := test-address test-threads test-clang test-highway test-arm

.PHONY: build demo test test-peers test-exports $(VARIANT_TESTS) test-avx512 fuzz bench scaling wheel lint format clean dev-env peers-env

build: $(BUILD)/build.ninja
	cmake --build $(BUILD)

demo: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target _core
	$(DEV)/bin/python examples/demo/demo.py --output $(BUILD)/demo.png

test: build
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel 2
	$(DEV)/bin/python $(PYTEST) tests/suites tests/python

# torch and Paddle do not share a process.
test-peers: build peers-env
	@scripts/torchvision-tests.sh $(CACHE)/torchvision-tests
	$(PEERS)/bin/python $(PYTEST) tests/peers --ignore tests/peers/with_paddle
	$(PEERS)/bin/python $(PYTEST) tests/peers/with_paddle
	scripts/test-torch-on-double.sh $(BUILD) $(PEERS)/bin/python

# foveal.onnx.optimize on every model and exporter, and on more random cases.
test-exports: build peers-env
	FOVEAL_ALL_EXPORTS=1 $(PEERS)/bin/python $(PYTEST) tests/peers/test_optimize_*.py

# Inference of every model family of mmdet or mmdet3d: make survey-mmdet ARGS="dino yolox"
survey-%: $(BUILD)/build.ninja peers-env
	cmake --build $(BUILD) --target _core
	PYTHONPATH=$(PYTHONPATH):$(CURDIR)/tests:$(CURDIR)/benchmarks \
	    $(PEERS)/bin/python tests/surveys/$*_families.py $(ARGS)

# The C++ tests under a sanitizer or another toolchain: see docs/testing.md.
$(VARIANT_TESTS): test-%:
	scripts/build-variant.sh $* $(BUILD)/$* $(CACHE)
	ctest --test-dir $(BUILD)/$* --output-on-failure --no-tests=error --parallel 2

# The AVX-512 kernels on an emulator, for machines that lack it.
test-avx512: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target operators_test large_outputs_test
	scripts/run-on-avx512.sh $(CACHE) $(BUILD)/tests/cpp/operators_test --gtest_filter='Parity.*' $(ARGS)
	scripts/run-on-avx512.sh $(CACHE) $(BUILD)/tests/cpp/large_outputs_test $(ARGS)

# Ten minutes, from the inputs that earlier runs kept. A finding is written to $(BUILD)/address.
# The entropic schedule would take two thirds of the time. For example: make fuzz ARGS=-max_total_time=60
fuzz:
	scripts/build-variant.sh address $(BUILD)/address $(CACHE) fuzz
	mkdir -p $(CACHE)/corpus
	$(BUILD)/address/tests/fuzz/fuzz -max_total_time=600 -timeout=30 -max_len=256 -len_control=0 \
	  -entropic=0 -print_funcs=0 -artifact_prefix=$(BUILD)/address/ $(ARGS) $(CACHE)/corpus

# Rewrites docs/benchmarks.*. For a few rows alone: make bench ARGS="nms --threads 1"
bench: $(BUILD)/build.ninja peers-env
	@scripts/python-env.sh bench $(PEERS) $(DEV)/bin/python
	@test ! -d $(CACHE)/mmcv || scripts/python-env.sh mmdet $(CACHE)/mmcv $(DEV)/bin/python
	cmake --build $(BUILD) --target _core peaks foveal_onnxruntime
	$(PEERS)/bin/python benchmarks/run.py $(ARGS)

# Rewrites the table of docs/scaling.md. For a few rows alone: make scaling ARGS=nms
scaling: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target _core
	$(DEV)/bin/python benchmarks/scaling.py $(ARGS)

# A manylinux wheel and the source distribution, in $(BUILD)/dist.
wheel:
	@scripts/system-packages.sh build
	scripts/build-wheel.sh $(BUILD)/dist $(CACHE)

SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.h' '*.c' '*.cc' '*.cuh' '*.cl')

lint: $(BUILD)/build.ninja
	scripts/system-packages.sh lint
	@clang-format --dry-run --Werror $(SOURCES)
	ruff format --check .
	ruff check .
	cmake --build $(BUILD) --target _core_stub
	mypy --cache-dir $(CACHE)/mypy
	$(DEV)/bin/python scripts/tidy.py $(BUILD) --cache $(CACHE)/tidy

format: dev-env
	scripts/system-packages.sh lint
	@clang-format -i $(SOURCES)
	ruff check --quiet --fix-only .
	ruff format --quiet .

clean:
	rm -rf $(BUILD) python/foveal/_core.* python/foveal/onnx/*.so tests/c_api/*.so

# Without a conda, CMake downloads onnxruntime's header itself.
$(BUILD)/build.ninja: | dev-env
	-scripts/onnxruntime-cpp.sh $(CACHE)/onnxruntime-cpp
	cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE=$(DEV)/bin/python \
	  -DFOVEAL_BUILD_PYTHON=ON -DFOVEAL_BUILD_TESTS=ON -DFOVEAL_REQUIRE_HIGHWAY=ON \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DFOVEAL_CUDA_SM=75,90 -Donnxruntime_ROOT=$(CACHE)/onnxruntime-cpp \
	  $$(command -v ccache >/dev/null && echo -DCMAKE_CXX_COMPILER_LAUNCHER=ccache) $(CMAKE_ARGS)

dev-env:
	@scripts/system-packages.sh build
	@scripts/python-env.sh dev $(DEV) $(PYTHON)

peers-env: dev-env
	@scripts/python-env.sh peers $(PEERS) $(DEV)/bin/python
	@scripts/python-env.sh openmmlab $(PEERS) $(DEV)/bin/python
	@scripts/python-env.sh mmcv $(CACHE)/mmcv $(DEV)/bin/python
