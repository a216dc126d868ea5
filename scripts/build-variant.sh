#!/usr/bin/env bash
# Builds the C++ tests with a sanitizer or another toolchain, and installs what that needs:
#   build-variant.sh address|threads|clang|highway|arm FOLDER CACHE [TARGET]
set -euo pipefail
cd "$(dirname "$0")/.."
variant=$1 folder=$2 cache=$3 target=${4:-all}

# The widest SIMD target of this machine alone, which builds in a third of the time. The compiler
# cache could not tell what -march=native stands for.
one_target() {
  echo -n "-DHWY_COMPILE_ONLY_STATIC"
  if grep -qsw avx512vl /proc/cpuinfo; then
    echo " -march=skylake-avx512 -maes"
  elif grep -qsw avx2 /proc/cpuinfo; then
    echo " -march=haswell -maes"
  fi
}

use_newest_highway() {
  local prefix=$cache/highway-1.4
  scripts/conda-env.sh "$prefix" libhwy=1.4
  options+=(-Dhwy_DIR="$prefix/lib/cmake/hwy")
}

# Unpacked in the cache, so that the system need not take on a second architecture.
use_arm_libraries() {
  local root=$cache/arm64 apt package
  if [[ ! -e $root/unpacked ]]; then
    mkdir -p "$root/apt/lists/partial"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
      -o Dir::State="$root/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root/apt")
    "${apt[@]}" update
    (cd "$root/apt" && "${apt[@]}" download libhwy-dev 'libhwy1*' libgtest-dev libgmock-dev)
    for package in "$root"/apt/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -r "$root/apt"
    touch "$root/unpacked"
  fi
  options+=(-DCMAKE_FIND_ROOT_PATH="$root")
}

scripts/system-packages.sh build
options=()
case $variant in
  address)
    scripts/system-packages.sh clang
    # Optimised, the instrumented kernels take five times as long to compile.
    options=(-DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None -DFOVEAL_BUILD_FUZZER=ON
      -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -DFOVEAL_KERNEL_FLAGS=-O0
      -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only $(one_target) -D_GLIBCXX_ASSERTIONS \
-fsanitize=address,undefined -fno-sanitize-recover=all \
-fsanitize-coverage=inline-8bit-counters,pc-table")
    ;;
  threads)
    # With gcc, since clang's ThreadSanitizer does not watch loads and stores of over 16 bytes.
    options=(-DCMAKE_CXX_COMPILER=g++ -DCMAKE_BUILD_TYPE=None
      -DCMAKE_CXX_FLAGS="-Og $(one_target) -fsanitize=thread")
    ;;
  clang)
    scripts/system-packages.sh clang
    options=(-DCMAKE_CXX_COMPILER=clang++)
    use_newest_highway
    ;;
  highway)
    use_newest_highway
    ;;
  arm)
    scripts/system-packages.sh arm
    options=(--toolchain "$PWD/cmake/aarch64-qemu.cmake")
    use_arm_libraries
    ;;
  *)
    echo "foveal: there is no variant '$variant'" >&2
    exit 2
    ;;
esac
if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi

cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DFOVEAL_BUILD_TESTS=ON -DFOVEAL_WERROR=ON \
  -DFOVEAL_REQUIRE_HIGHWAY=ON -DFOVEAL_DOWNLOAD_HIGHWAY=OFF -DFOVEAL_CUDA=OFF -DFOVEAL_OPENCL=OFF \
  -DFOVEAL_BUILD_ONNXRUNTIME=OFF "${options[@]}"
cmake --build "$folder" --target "$target"
