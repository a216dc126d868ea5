#!/usr/bin/env bash
# Runs the tests of torch's CUDA tensors on the test double, with a torch that has no CUDA:
#   test-torch-on-double.sh BUILD PYTHON [PYTEST_OPTIONS]
set -euo pipefail
cd "$(dirname "$0")/.."
package=$(realpath -m "$1/tests/cuda_double/python") python=$2
shift 2

if [[ ! -d $package ]]; then
  echo "Skipped, because the CUDA double is not built."
elif "$python" -c 'import sys, torch.version; sys.exit(not torch.version.cuda)'; then
  echo "Skipped, because this torch has a CUDA runtime of its own."
else
  # An error in queued work has no caller to raise it to. The test left out takes half a minute.
  PYTHONPATH=$package:$PWD/tests exec timeout 600 "$python" -m pytest -q \
    -p cuda_double.torch_on_double -W error::pytest.PytestUnraisableExceptionWarning \
    -k "not cupy and not gradients_are_torchvisions" \
    tests/cuda_double/torch_on_double tests/suites/test_cuda*.py "$@"
fi
[[ -z ${CI:-} ]]
