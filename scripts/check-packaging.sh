#!/usr/bin/env bash
# Installs foveal in each supported way, outside the checkout, and runs it. Run it after `make build`
# and `make peers-env`: check-packaging.sh [CHECK...], with the names below; the default is all.
#
# Each build has the flags and the relative paths of `make build`, so ccache has its objects.
set -euo pipefail

checks=(wheel import_order torch_versions minimums git_url offline static shared subdirectory)

checkout=$(cd "$(dirname "$0")/.." && pwd)
cache=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/foveal}
python=$cache/dev/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$work/source

unset PYTHONPATH
export TMPDIR=$work CCACHE_BASEDIR=$work CCACHE_NOHASHDIR=1 CMAKE_GENERATOR=Ninja
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PIP_COMPILE=0
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi

setting_of_make() { sed -n "s/^$1:[A-Z]*=//p" "$checkout/${BUILD:-build}/CMakeCache.txt"; }
CXX=$(setting_of_make CMAKE_CXX_COMPILER)
export CXX
options=()
for name in FOVEAL_WERROR FOVEAL_CUDA FOVEAL_CUDA_SM FOVEAL_OPENCL onnxruntime_ROOT; do
  options+=("-D$name=$(setting_of_make $name)")
done
# An isolated build gets these headers under a new path each time, which ccache would not know.
export CMAKE_ARGS="${options[*]} -Dnanobind_DIR=$("$python" -m nanobind --cmake_dir) \
-DFOVEAL_DLPACK_INCLUDE_DIR=$(setting_of_make FOVEAL_DLPACK_INCLUDE_DIR) \
-DPython_NumPy_INCLUDE_DIR=$("$python" -c 'import numpy; print(numpy.get_include())')"
export SKBUILD_BUILD_DIR=build

# Shows a command's output only if it fails. The output stays in $work/log.
quietly() {
  "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2; return 1; }
}

# A repository of the checkout's files as they are now, committed or not.
snapshot() {
  mkdir "$source"
  git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar -C "$checkout" --null --ignore-failed-read -T - -cf - | tar -C "$source" -xf -
  git -C "$source" init -q
  git -C "$source" add -A
  git -C "$source" -c user.name=check -c user.email=check@localhost commit -q -m Snapshot
}

# [base=PYTHON] install_and_run NAME REQUIREMENT [ARGUMENT OF THE CHECK...]
install_and_run() {
  local environment=$work/$1
  "${base:-$python}" -m venv --without-pip "$environment"
  quietly "$python" -m pip --python "$environment/bin/python" install -v "$2"
  "$environment/bin/python" "$source/tests/packaging/check_installed.py" "${@:3}"
}

# `build` makes the sdist, and then the wheel from that sdist alone.
make_wheel() {
  [[ -d $work/dist ]] || quietly "$python" -m build --outdir "$work/dist" "$source"
  wheel=$(echo "$work"/dist/*.whl)
}

check_wheel() {
  make_wheel
  install_and_run from-wheel "$wheel"

  # A command that lacks its extra must name the very requirement that makes it work.
  local bin=$work/from-wheel/bin advice
  "$python" -c 'import numpy; numpy.float32([[1, 2, 0, 1], [1, 2, 0, 0]]).tofile("sweep.bin")'
  advice=$(! "$bin/foveal" voxelize sweep.bin 2>&1)
  [[ $advice =~ pip\ install\ \'(.*)\' ]] || { echo "No advice in: $advice" >&2; return 1; }
  quietly "$python" -m pip --python "$bin/python" install "${BASH_REMATCH[1]}"
  quietly "$bin/foveal" voxelize sweep.bin
  grep -q '^voxels: *1,' "$work/log"
  "$bin/python" "$source/tests/packaging/check_plugin.py"
}

oldest_env() { "$checkout/scripts/oldest-env.sh" "$1" "$cache/oldest-$1" "$python"; }

# For PYTHONPATH, which leaves the environments in the cache as they are.
unpack_wheel() {
  make_wheel
  [[ -d $work/site ]] || quietly "$python" -m pip install --no-deps --target "$work/site" "$wheel"
}

check_import_order() {
  unpack_wheel
  for site in "$work/site" "$checkout/python"; do
    PYTHONPATH=$site "$cache/peers/bin/python" "$source/tests/packaging/check_import_order.py" \
      torch onnxruntime scipy.spatial cv2
  done
}

check_torch_versions() {
  unpack_wheel
  oldest_env torch
  for environment in "$cache/oldest-torch" "$cache/peers"; do
    PYTHONPATH=$work/site "$environment/bin/python" "$source/tests/packaging/check_torch.py"
  done
}

check_minimums() {
  oldest_env build
  oldest_env run
  local build=$cache/oldest-build/bin run=$cache/oldest-run/bin
  PATH=$build:$PATH CMAKE_ARGS="${options[*]}" SKBUILD_BUILD_DIR=build-oldest \
    quietly "$build/pip" install --no-build-isolation --no-deps --target "$work/site-oldest" "$source"
  rm -r "$work"/site-oldest/*.dist-info # The tests expect a clone's advice on missing extras.
  (
    cd "$checkout"
    export PYTHONPATH=$work/site-oldest
    # The demo is no part of the package, and runs in the environment of `make demo`.
    "$run/python" -m pytest -q --numprocesses 2 --dist loadfile \
      tests/{suites,python} tests/peers/test_detect_*.py -k 'not test_the_demo'
    # In a worker, which is killed if Paddle hangs at exit, as it can after to_static.
    "$run/python" -m pytest -q --numprocesses 1 tests/peers/with_paddle
  )
}

# On Python's stable ABI: the oldest version builds the wheel, and the newest runs it too.
check_git_url() {
  for version in 3.12 3.14; do
    "$checkout/scripts/conda-env.sh" "$cache/python-$version" "python=$version"
  done
  "$cache/python-3.12/bin/python" -m venv --without-pip builder
  quietly "$python" -m pip --python builder/bin/python wheel --no-deps -w abi3 "git+file://$source"
  for version in 3.12 3.14; do
    base=$cache/python-$version/bin/python install_and_run "from-git-$version" abi3/*-cp312-abi3-*.whl
  done
}

# Neither Highway nor onnxruntime's header can be had.
check_offline() {
  CMAKE_ARGS="$CMAKE_ARGS -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON -DFOVEAL_DOWNLOAD_HIGHWAY=OFF \
-DFOVEAL_ONNXRUNTIME_INCLUDE_DIR= -DFOVEAL_DOWNLOAD_ONNXRUNTIME=OFF" \
    install_and_run offline "$source" --offline
  grep -q "Building foveal without Highway" "$work/log"
  grep -q "Building foveal without its onnxruntime plug-in" "$work/log"
}

# build_and_run FOLDER [CMAKE OPTION...]
build_and_run() {
  quietly cmake -S "$source/tests/packaging/consumer" -B "$1" -DCMAKE_BUILD_TYPE=Release "${@:2}"
  quietly cmake --build "$1"
  "$1/consumer" cpu
}

# install_and_link NAME LIBRARY [CMAKE OPTION...]
install_and_link() {
  local build=$source/build-$1 prefix=$work/prefix-$1
  quietly cmake -S "$source" -B "$build" "${options[@]}" "${@:3}"
  quietly cmake --build "$build"
  # Moved after the install and left without its build, the package must still be whole.
  quietly cmake --install "$build" --prefix "$prefix-staged"
  mv "$prefix-staged" "$prefix"
  rm -rf "$build"
  compgen -G "$prefix/lib*/$2" >/dev/null
  build_and_run "$work/consumer-$1" "-DCMAKE_PREFIX_PATH=$prefix"
  # A project with a C compiler alone.
  quietly cmake -S "$source/tests/packaging/consumer/c" -B "$work/c-$1" "-DCMAKE_PREFIX_PATH=$prefix"
  quietly cmake --build "$work/c-$1"
  "$work/c-$1/consumer"
}

check_static() { install_and_link static libfoveal.a; }

check_shared() {
  install_and_link shared libfoveal.so -DBUILD_SHARED_LIBS=ON
  local lib
  lib=$(dirname "$work"/prefix-shared/lib*/libfoveal.so)
  cc "$source/tests/packaging/consumer/c/main.c" "-I$lib/../include" "-L$lib" "-Wl,-rpath,$lib" -lfoveal_c
  ./a.out
  # A trial of dlclose would prove nothing: gcc's unique symbols happen to keep a library loaded.
  [[ $(readelf -d "$lib/libfoveal.so") == *NODELETE* ]]
}

check_subdirectory() {
  build_and_run "$source/build-subdirectory" "-DFOVEAL_SOURCE=$source" "${options[@]}"
}

snapshot
cd "$work"
(($# == 0)) || checks=("$@")
for check in "${checks[@]}"; do
  echo "== $check"
  start=$SECONDS
  "check_$check"
  echo "   $((SECONDS - start)) s"
done
