import sys

import numpy as np
import pytest

import foveal as fv
from environment import run_python


def test_cpu_is_preferred_to_the_reference():
    assert [name for name in fv.backends() if name in ("cpu", "reference")] == ["cpu", "reference"]


def test_threads_follow_the_affinity_mask_and_the_environment():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    program = f"{pin}; import foveal; print(foveal.get_num_threads())"
    assert run_python("-c", program, FOVEAL_NUM_THREADS="") == "1\n"
    assert run_python("-c", program, FOVEAL_NUM_THREADS="5") == "5\n"


def test_thread_count_is_checked():
    before = fv.get_num_threads()
    for count in (0, 1 << 40):
        with pytest.raises(ValueError, match="from 1 to 1024"):
            fv.set_num_threads(count)
    assert fv.get_num_threads() == before


def test_cache_has_an_adjustable_cap():
    limit = fv.get_cache_limit()
    fv.box_clip(np.zeros((100_000, 4)), (1, 1))
    assert 0 < fv.cached_bytes() <= limit
    fv.set_cache_limit(0)
    assert fv.cached_bytes() == 0
    fv.set_cache_limit(limit)


def test_a_few_survivors_of_many_boxes_hold_no_large_buffer():
    boxes = np.tile(np.float32([0, 0, 4, 4]), (300_000, 1))
    scores, limit = np.ones(300_000, np.float32), fv.get_cache_limit()
    results = [fv.nms(boxes, scores, 0.5), fv.nms(fv.Ragged.from_list([boxes]), scores, 0.5)]
    fv.set_cache_limit(0)
    fv.set_cache_limit(limit)
    del results
    assert fv.cached_bytes() == 0


def test_context_turns_value_checks_off_for_its_block():
    x, boxes = np.ones((1, 1, 4, 4)), np.array([[0, 1, 1, np.nan, 3]])
    with fv.context(check_values=False), fv.context(stream=0):
        assert fv.roi_align(x, boxes, 1).item() == 0
    with pytest.raises(ValueError, match="boxes must be finite"):
        fv.roi_align(x, boxes, 1)


def test_info_reports_the_instruction_set_that_was_asked_for():
    usual = run_python("-m", "foveal", "info", FOVEAL_SIMD="")
    assert f"foveal {fv.__version__}\n" in usual
    assert f"threads: {fv.get_num_threads()}\n" in usual
    if "cpu: AVX" in usual:
        assert "backend cpu: SSE4\n" in run_python("-m", "foveal", "info", FOVEAL_SIMD="sse4")


def test_import_needs_only_numpy():
    program = "import sys, numpy; old = {*sys.modules}; import foveal; print(*{*sys.modules} - old)"
    packages = {name.partition(".")[0] for name in run_python("-c", program).split()}
    assert packages - set(sys.stdlib_module_names) - {"numpy"} == {"foveal"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("FOVEAL_SIMD", value) for value in ("AVX-2", "native", "\udcff")],
        *[("FOVEAL_NUM_THREADS", value) for value in ("two", "2.5", "4,2", "0", "-1", "1025")],
    ],
)
def test_a_bad_setting_is_refused_by_every_call(name, value):
    program = """
import os, foveal as fv
for _ in range(2):
    try:
        fv.box_clip([[0.0, 0, 1, 1]], (4, 4))
    except ValueError as error:
        print(ascii(error))
    if os.fork() == 0:
        os._exit(0)
"""
    assert run_python("-c", program, **{name: value}).count(f"{name} must be") == 2


@pytest.mark.parametrize(
    "call",
    [
        "fv.box_clip(few, (4, 4))",
        "fv.box_iou(many, many)",
        "fv.box_clip(Sleeps(), (4, 4))",
        "fv.box_clip(few, (4, 4), inclusive=Sleeps())",
        "fv.box_clip(SleepsInDlpack(), (4, 4))",
    ],
)
def test_python_exits_while_daemon_threads_are_inside_calls(call):
    program = f"""
import threading, time, numpy as np, foveal as fv
few, many = np.ones((1, 4)), np.ones((1000, 4))

class Sleeps:
    def __array__(self, dtype=None, copy=None):
        return time.sleep(0.001) or few
    def __bool__(self):
        return time.sleep(0.001) or True

class SleepsInDlpack:
    def __dlpack_device__(self):
        return time.sleep(0.001) or (1, 0)
    def __dlpack__(self, **options):
        return few.__dlpack__(**options)

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

def work():
    while True:
        {call}
        has_called.set()

has_called, time.slow_exit = threading.Event(), SlowExit()
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
print(has_called.wait(60))
"""
    assert run_python("-c", program) == "True\n"


def test_threads_stay_where_they_are_pinned():
    program = """
import os, numpy as np, foveal as fv
boxes, everywhere = np.ones((1000, 4), np.float32), os.sched_getaffinity(0)
for cpu in sorted(everywhere)[:4] * 5:
    for mask in (everywhere, {cpu}):
        for thread in sorted(os.listdir("/proc/self/task"), key=int):
            os.sched_setaffinity(int(thread), mask)
        for _ in range(20):
            fv.box_iou(boxes, boxes)
        threads = os.listdir("/proc/self/task")
        assert all(os.sched_getaffinity(int(thread)) <= mask for thread in threads)
print(len(threads))
"""
    assert run_python("-c", program, FOVEAL_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1") == "2\n"
