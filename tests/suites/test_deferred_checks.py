"""check_values="deferred": a GPU's kernels report a bad value, and the next wait raises it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import foveal as fv

REPORT = r"in an earlier call of roi_align, boxes must be finite \(box 1\)"


def pool_bad_boxes(device, check_values="deferred"):
    x = fv.to(np.ones((1, 1, 4, 4), np.float32), device)
    good, bad = [0, 1, 1, 3, 3], [0, 1, 1, np.nan, 3]
    boxes = fv.to(np.float32([good, bad, good, bad]), device)
    with fv.context(check_values=check_values):
        return fv.roi_align(x, boxes, 1)


WAITS = {
    "synchronize": lambda gpu, _boxes, _scores: fv.synchronize(gpu),
    "to": lambda _gpu, boxes, _scores: fv.to(boxes, "cpu"),
    "nms": lambda _gpu, boxes, scores: fv.nms(boxes, scores, 0.5),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_the_next_wait_reports_the_first_bad_box_once(gpu, wait):
    boxes, scores = fv.to(np.ones((3, 4), np.float32), gpu), fv.to(np.ones(3, np.float32), gpu)
    pooled = pool_bad_boxes(gpu)
    fv.box_iou(boxes, boxes)  # It does not wait.
    with pytest.raises(ValueError, match=REPORT):
        wait(gpu, boxes, scores)
    wait(gpu, boxes, scores)
    assert fv.to(pooled, "cpu").ravel().tolist() == [1, 0, 1, 0]


def test_another_threads_call_is_reported(gpu):
    thread = threading.Thread(target=pool_bad_boxes, args=(gpu,))
    thread.start()
    thread.join()
    with pytest.raises(ValueError, match=REPORT):
        fv.synchronize(gpu)


def test_only_one_of_several_waiting_threads_gets_the_report(gpu):
    together = threading.Barrier(4)

    def wait():
        together.wait()
        fv.synchronize(gpu)

    with ThreadPoolExecutor(together.parties) as pool:
        for _ in range(20):
            pool_bad_boxes(gpu)
            waits = [pool.submit(wait) for _ in range(together.parties)]
            assert sum(isinstance(each.exception(), ValueError) for each in waits) == 1


def test_a_report_starts_with_the_call_that_waited(gpu):
    boxes, scores = fv.to(np.ones((3, 4), np.float32), gpu), fv.to(np.ones(3, np.float32), gpu)
    pool_bad_boxes(gpu)
    with pytest.raises(ValueError, match=f"^nms: {REPORT}$"):
        fv.nms(boxes, scores, 0.5)


def test_nothing_is_reported_with_checks_off(gpu):
    assert fv.to(pool_bad_boxes(gpu, check_values=False), "cpu").sum() == 2


def test_the_host_does_not_defer():
    with pytest.raises(ValueError, match="got nan in box 1"):
        pool_bad_boxes("cpu")


def test_an_unknown_setting_or_device_is_refused():
    with pytest.raises(ValueError, match=r"check_values must be .* got 'later'"):
        pool_bad_boxes("cpu", check_values="later")
    with pytest.raises(ValueError, match="synchronize: device must be"):
        fv.synchronize("gpu")
