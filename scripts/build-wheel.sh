#!/usr/bin/env bash
# Builds the source distribution, and from it a wheel for glibc 2.28 and Python 3.12 or newer:
#   build-wheel.sh FOLDER CACHE
# Then installs the wheel into the oldest and the newest Python, and runs it there.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(realpath -m "$1") cache=$2
tools=$cache/manylinux
machine=$(uname -m)
subdir=linux-${machine/x86_64/64}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# This compiler has an old glibc of its own, so no container is needed.
"$root/scripts/conda-env.sh" "$tools" python=3.12 pip "gxx_impl_$subdir=14" "sysroot_$subdir=2.28"
"$root/scripts/conda-env.sh" "$cache/python-3.14" python=3.14
"$root/scripts/onnxruntime-cpp.sh" "$cache/onnxruntime-cpp"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PATH=$tools/bin:$PATH
pip install -q auditwheel build patchelf

export CC=$machine-conda-linux-gnu-gcc CXX=$machine-conda-linux-gnu-g++
export CUDAHOSTCXX=$tools/bin/$CXX
# The system's headers serve only for what that glibc lacks: Highway's and OpenCL's.
export CXXFLAGS="-idirafter /usr/include"
# gcc's own specs, without conda's addition of its library folder to each binary's search path.
"$CXX" -dumpspecs >"$work/specs"
export LDFLAGS=-specs=$work/specs
export CMAKE_ARGS="-DFOVEAL_REQUIRE_HIGHWAY=ON -DCMAKE_LIBRARY_ARCHITECTURE=$machine-linux-gnu \
-Donnxruntime_ROOT=$cache/onnxruntime-cpp ${CMAKE_ARGS:-}"
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi

cd "$work"
python -m build --outdir built "$root"
auditwheel repair --only-plat --plat "manylinux_2_28_$machine" --wheel-dir dist built/*.whl

for python in "$tools/bin/python" "$cache/python-3.14/bin/python"; do
  "$python" -m venv --clear --without-pip installed
  pip --python installed/bin/python install -q dist/*.whl
  installed/bin/python "$root/tests/packaging/check_installed.py"
  pip --python installed/bin/python install -q onnxruntime
  installed/bin/python "$root/tests/packaging/check_plugin.py"
done
mkdir -p "$folder"
mv -v built/*.tar.gz dist/*.whl "$folder"
