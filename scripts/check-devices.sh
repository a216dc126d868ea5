#!/usr/bin/env bash
# What the GPU backends must pass beyond `make test`, after `make build`: check-devices.sh [BUILD]
set -euo pipefail
cd "$(dirname "$0")/.."
build=$(realpath "${1:-build}")
python=$(sed -n 's/^Python_EXECUTABLE:[A-Z]*=//p' "$build/CMakeCache.txt")
work=$build/check-devices
mkdir -p "$work"

fail() {
  echo "check-devices: $*" >&2
  exit 1
}

echo "== CUDA compiles for sm_75 and sm_90 without spilling registers"
if command -v nvcc >/dev/null; then
  # The flags make a spill an error, so it remains to see that the build had them.
  commands=$(ninja -C "$build" -t commands foveal_cuda | grep '\.cu ') || fail "CUDA is not built"
  for flag in sm_75 sm_90 --warn-on-spills --warning-as-error; do
    ! grep -qv -e "$flag" <<<"$commands" || fail "nvcc lacks $flag: use -DFOVEAL_WERROR=ON"
  done
  cmake --build "$build" --target foveal_cuda foveal_cub
else
  [[ -z ${CI:-} ]] || fail "nvcc is not on PATH"
  echo "Skipped, because nvcc is not on PATH."
fi

echo "== The tests include the CUDA double"
if ! ctest --test-dir "$build" -N | grep operators_on_double >/dev/null; then
  ctest --test-dir "$build" -V -L cuda_double | grep 'Skipped, because'
  [[ -z ${CI:-} ]] || fail "the double was not built"
fi

echo "== Small cases under Oclgrind"
# Oclgrind exits with 0 whatever it finds, so its log decides.
rm -f "$work/oclgrind.log"
FOVEAL_TEST_DEVICE=opencl oclgrind --data-races --uniform-writes --check-api \
  --log "$work/oclgrind.log" "$build/tests/cpp/operators_test" \
  --gtest_also_run_disabled_tests --gtest_filter='*SmallCases*' --gtest_brief=1 |
  tee "$work/oclgrind.out"
grep -q 'Running on Oclgrind' "$work/oclgrind.out" || fail "the cases did not run under Oclgrind"
grep -q 'PASSED.* [1-9]' "$work/oclgrind.out" || fail "no case ran"
[[ ! -s $work/oclgrind.log ]] || fail "Oclgrind says: $(head -n 60 "$work/oclgrind.log")"

echo "== A backend from outside the tree"
cmake --install "$build" --prefix "$work/installed" >/dev/null
cmake -S examples/backend -B "$work/example" -G Ninja -DCMAKE_PREFIX_PATH="$work/installed" >/dev/null
cmake --build "$work/example"
"$work/example/toy_backend"

echo "== The table of operators is current"
PYTHONPATH=python "$python" tests/operator_table.py --check
