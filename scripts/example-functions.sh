# shellcheck shell=bash
# What the checks of the C++ examples share. A check's one argument is foveal's build folder.

root=$(cd "$(dirname "$0")/.." && pwd)
build=${1:-$root/build}
cache=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/foveal}
data=${FOVEAL_DATA:-$root/../shared/data}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Installs foveal in $work/prefix, and builds an example against it in $work/build:
#   build_example NAME [CMAKE_OPTION...]
build_example() {
  cmake --build "$build"
  cmake --install "$build" --prefix "$work/prefix" >/dev/null
  cmake -S "$root/examples/$1" -B "$work/build" -G Ninja --log-level=WARNING \
    -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror" "${@:2}"
  cmake --build "$work/build"
}

# The same with conda-forge's onnxruntime, which needs the newer libstdc++ beside it.
build_onnxruntime_example() {
  local runtime=$cache/onnxruntime-cpp
  "$root/scripts/onnxruntime-cpp.sh" "$runtime"
  build_example "$1" -DCMAKE_PREFIX_PATH="$work/prefix;$runtime" \
    -DCMAKE_EXE_LINKER_FLAGS="-L$runtime/lib -Wl,-rpath,$runtime/lib"
}
