#!/usr/bin/env bash
# On a machine with an NVIDIA GPU: builds foveal, then runs the steps that are named, or else all:
#   test-on-gpu.sh [tests] [memcheck] [racecheck] [synccheck] [initcheck] [benchmarks]
# It downloads nothing. It needs nvcc, CMake, ninja and a Python (PYTHON) with NumPy, nanobind,
# apache-tvm-ffi, scikit-build-core, pytest, torch, torchvision and CuPy. Logs go to LOGS, or else to
# the build folder. ARGS goes to benchmarks/gpu.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v "${PYTHON:-python3}")
build=$(realpath -m "${BUILD:-build/gpu}")
logs=${LOGS:-$build}
mkdir -p "$logs"
export PYTHONPATH=$build/site
(($# > 0)) || set -- tests memcheck racecheck synccheck initcheck benchmarks

# The tests compare with the reference backend, so Highway is not needed.
CMAKE_GENERATOR=Ninja SKBUILD_BUILD_DIR=$build/objects \
  CMAKE_ARGS="-DFOVEAL_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=${CUDAARCHS:-native} -DFOVEAL_OPENCL=OFF \
-DFOVEAL_DOWNLOAD_HIGHWAY=OFF ${CMAKE_ARGS:-}" \
  "$python" -m pip install -q --no-index --no-build-isolation --no-deps --upgrade --target "$build/site" .
"$python" -m foveal info
"$python" -c 'import sys, foveal; sys.exit(0 if "cuda" in foveal.backends() else "There is no GPU.")'
echo "== Built after $SECONDS s"

pytest=("$python" -m pytest -q -rs -p no:cacheprovider -W "ignore:foveal was built without Highway")
parity=tests/suites/test_devices.py

step() {
  case $1 in
    tests) timeout 120 "${pytest[@]}" $parity tests/suites/test_cuda.py ;;
    benchmarks) timeout 120 "$python" benchmarks/gpu.py ${ARGS:-} ;;
    *) timeout 60 compute-sanitizer --tool "$1" --error-exitcode 1 \
      "${pytest[@]}" $parity -k "matches_the_reference and cuda and float32" ;;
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
done
finish_running
echo "== Failed: ${failed[*]:-nothing}"
((${#failed[@]} == 0))
