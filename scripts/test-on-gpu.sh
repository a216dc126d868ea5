#!/usr/bin/env bash
# On a machine with an NVIDIA GPU, runs the steps that are named, or else all:
#   test-on-gpu.sh [build] [python] [cpp] [memcheck] [racecheck] [synccheck] [initcheck] [benchmarks]
# It downloads nothing. It needs nvcc, compute-sanitizer, CMake, ninja, GoogleTest and a Python
# (PYTHON) with NumPy, nanobind, apache-tvm-ffi, scikit-build-core, pytest, torch, torchvision and
# CuPy. Logs go to LOGS, or else to the build folder. ARGS goes to benchmarks/gpu.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v "${PYTHON:-python3}")
build=$(realpath -m "${BUILD:-build/gpu}")
logs=${LOGS:-$build}
mkdir -p "$logs"
export PYTHONPATH=$build/site PYTHONUNBUFFERED=1 FOVEAL_TEST_DEVICE=cuda
(($# > 0)) || set -- build python cpp memcheck racecheck synccheck initcheck benchmarks

catalogue=("$build/objects/tests/cpp/operators_test" --gtest_brief=1)
shards=4

# Tests skip what they cannot run, which here would hide that they did not.
python_tests() {
  "$python" -m foveal info
  "$python" -c 'import cupy, foveal, torch, torchvision
assert "cuda" in foveal.backends() and torch.cuda.is_available(), "there is no GPU"' || return
  timeout 120 "$python" -m pytest -q -rsf -p no:cacheprovider \
    -W "ignore:foveal was built without Highway" tests/suites/test_{*devices,cuda*,deferred_checks}.py
}

step() {
  case $1 in
    # The tests compare with the reference backend, so Highway is not needed.
    build) CMAKE_GENERATOR=Ninja SKBUILD_BUILD_DIR=$build/objects \
      SKBUILD_BUILD_TARGETS="_core;operators_test" \
      CMAKE_ARGS="-DFOVEAL_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=${CUDAARCHS:-native} -DFOVEAL_OPENCL=OFF \
-DFOVEAL_BUILD_TESTS=ON -DFOVEAL_DOWNLOAD_HIGHWAY=OFF ${CMAKE_ARGS:-}" \
      "$python" -m pip install -q --no-index --no-build-isolation --no-deps --upgrade \
      --target "$build/site" . ;;
    python) python_tests ;;
    cpp) seq 0 $((shards - 1)) | GTEST_TOTAL_SHARDS=$shards xargs -P $shards -I{} \
      env GTEST_SHARD_INDEX={} timeout 120 "${catalogue[@]}" ;;
    benchmarks) timeout 150 "$python" benchmarks/gpu.py ${ARGS:-} ;;
    *) FOVEAL_TEST_UNFILLED=1 timeout 120 compute-sanitizer --tool "$1" --error-exitcode 1 \
      "${catalogue[@]}" --gtest_also_run_disabled_tests --gtest_filter='*SmallCases*' ;;
  esac >"$logs/$1.log" 2>&1
}

failed=()
declare -A running=()
finish_running() {
  for job in "${!running[@]}"; do
    wait "${running[$job]}" || failed+=("$job")
    echo "== $job, after $SECONDS s"
    cat "$logs/$job.log"
  done
  running=()
}

# The checks run side by side, and the benchmarks have the GPU to themselves.
for name; do
  [[ $name != benchmarks ]] || finish_running
  step "$name" &
  running[$name]=$!
  [[ $name != build ]] || finish_running
  [[ ${failed[*]:-} != build ]] || break
done
finish_running
echo "== Failed: ${failed[*]:-nothing}"
((${#failed[@]} == 0))
