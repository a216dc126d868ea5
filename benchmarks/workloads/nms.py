from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from box_layouts import LAYOUTS, any_shape, concentric
from forms import FLOAT64, FORMS, PLAIN, Form
from inputs import DATA, Floats, has_data, onnx_call
from openvino_model import openvino_call
from workload import Call, Peer, Row

REAL = "expected/street_crowd.yolov5n_fp16.nms.npz"


def clustered(count: int) -> tuple[Floats, Floats]:
    """Twenty jittered boxes per object, in a 1333 x 800 image."""
    rng = np.random.default_rng(0)
    objects = count // 20
    centres = rng.uniform(0, [1333, 800], (objects, 2))
    sizes = np.exp(rng.uniform(np.log(16), np.log(256), (objects, 1)))
    sizes = sizes * np.exp(rng.normal(0, 0.25, (objects, 2)))
    owner = rng.integers(objects, size=count)
    centre = centres[owner] + rng.normal(0, 0.08, (count, 2)) * sizes[owner]
    size = sizes[owner] * np.exp(rng.normal(0, 0.12, (count, 2)))
    boxes = np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32)
    return boxes, (rng.permutation(count).astype(np.float32) + 1) / np.float32(count + 1)


def real(setting: str) -> tuple[Floats, Floats]:
    """A detector's candidates, with tied scores ranked so that every peer must agree."""
    file = np.load(DATA / REAL)
    boxes, scores = file[f"{setting}_cand_boxes"], file[f"{setting}_cand_scores"]
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    return boxes, (1 - ranks / len(ranks)).astype(np.float32)


def tiny_and_huge(count: int) -> tuple[Floats, Floats]:
    """Unrelated boxes, with sides from 2 to 2,000."""
    rng = np.random.default_rng(0)
    centre = rng.uniform(0, [1333, 800], (count, 2))
    log_size = rng.uniform(np.log(2), np.log(2000), (count, 1))
    size = np.exp(log_size + rng.normal(0, 0.25, (count, 2)))
    return np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32), clustered(count)[1]


def under_a_giant(count: int) -> tuple[Floats, Floats]:
    """The best box is a thousand times the scene."""
    boxes, scores = clustered(count)
    boxes[scores.argmax()] = (-5e5, -5e5, 5e5, 5e5)
    return boxes, scores


def a_single_box() -> tuple[Floats, Floats]:
    boxes, scores = clustered(20)
    return boxes[:1], scores[:1]


def laid_out(layout: Callable[..., Any], count: int = 1000) -> tuple[Floats, Floats]:
    """One of the distributions that are hard for a spatial index."""
    return layout(np.random.default_rng(0), count).astype(np.float32), clustered(count)[1]


def name_of(layout: Callable[..., Any]) -> str:
    return layout.__name__.replace("_", " ")


@dataclass(frozen=True)
class Case:
    scene: Callable[[], tuple[Floats, Floats]]
    iou: float = 0.5
    form: Form = PLAIN
    #: powerboxes has the cheapest call, but from some 300 boxes on it is far from the fastest.
    is_small: bool = False

    def arrays(self) -> list[Any]:
        return [self.form(array) for array in self.scene()]

    def plain_arrays(self) -> list[Floats]:
        """For peers that support only float32. The conversion is not timed."""
        return [PLAIN(array) for array in self.arrays()]


def with_foveal(case: Case) -> Call:
    boxes, scores = case.arrays()
    return partial(fv.nms, boxes, scores, case.iou)


def with_torchvision(case: Case) -> Call:
    import torchvision

    boxes, scores = map(case.form.tensor, case.scene())
    if case.form.is_narrow:
        return lambda: torchvision.ops.nms(boxes.float(), scores.float(), case.iou)
    return partial(torchvision.ops.nms, boxes, scores, case.iou)


def with_onnxruntime(case: Case) -> Call:
    boxes, scores = case.plain_arrays()
    inputs = {
        "boxes": boxes[None],
        "scores": scores[None, None],
        "max_boxes": np.array([len(boxes)]),
        "iou": np.array([case.iou], np.float32),
    }
    return onnx_call("NonMaxSuppression", inputs)


def with_openvino(case: Case) -> Call:
    boxes, scores = case.plain_arrays()
    # It suppresses at the threshold, and the others only above it.
    iou = np.nextafter(np.float32(case.iou), np.float32(1))

    def graph(ops: Any, *nodes: Any) -> list[Any]:
        limits = map(ops.constant, (np.int64(len(boxes)), iou, np.float32(0)))
        # One class's boxes are in order as they are.
        return [ops.non_max_suppression(*nodes, *limits, sort_result_descending=False).output(0)]

    return openvino_call(graph, boxes[None], scores[None, None])


def with_opencv(case: Case) -> Call:
    import cv2

    corners, scores = case.scene()
    boxes = corners.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    return partial(cv2.dnn.NMSBoxes, boxes, scores, 0.0, case.iou)


def with_powerboxes(case: Case) -> Call:
    import powerboxes

    boxes, scores = case.plain_arrays()
    return partial(powerboxes.nms, boxes, scores.astype(np.float64), case.iou, 0.0)


def ios_in_numpy(boxes: Floats, scores: Floats, threshold: float) -> list[int]:
    """The loop of sliced inference. No compiled library has this measure."""
    order = np.argsort(-scores)
    planes = np.vstack([boxes[order].T, np.prod(boxes[order, 2:] - boxes[order, :2], axis=1)])
    kept = []
    while len(order):
        kept.append(order[0])
        best, rest = planes[:, :1], planes[:, 1:]
        sides = (np.minimum(best[2:4], rest[2:4]) - np.maximum(best[:2], rest[:2])).clip(0)
        stays = ~(sides[0] * sides[1] / np.minimum(best[4], rest[4]) > threshold)
        order, planes = order[1:][stays], rest[:, stays]
    return kept


def ios_row(name: str, scene: Callable[[], tuple[Floats, Floats]]) -> Row:
    return Row(
        f"nms, IoS, {name}",
        lambda: partial(fv.nms, *scene(), 0.5, overlap="ios"),
        [Peer("NumPy", lambda: partial(ios_in_numpy, *scene(), 0.5))],
        check=np.testing.assert_array_equal,
    )


def row(name: str, case: Case, *, has_opencv: bool = True) -> Row:
    peers = [
        Peer("torchvision", partial(with_torchvision, case)),
        Peer("onnxruntime", partial(with_onnxruntime, case), lambda rows: rows[:, 2]),
        Peer("OpenVINO", partial(with_openvino, case), lambda rows: rows[:, 2]),
    ]
    if case.is_small:
        peers.append(Peer("powerboxes", partial(with_powerboxes, case)))
    if has_opencv and case.form in (PLAIN, FLOAT64):
        peers.append(Peer("OpenCV", partial(with_opencv, case)))
    return Row(
        f"nms, {name}",
        partial(with_foveal, case),
        peers,
        read_bytes=lambda: sum(array.nbytes for array in case.arrays()),
        check=np.testing.assert_array_equal,
    )


def rows() -> list[Row]:
    found = [row(f"{n:,} boxes", Case(partial(clustered, n))) for n in (1000, 5000, 30000)]
    if has_data(REAL):
        found.append(row("149 real candidates", Case(partial(real, "deploy"), is_small=True)))
        found.append(row("4,746 real candidates", Case(partial(real, "eval"))))
    return found


def cliffs() -> list[Row]:
    crowd = partial(clustered, 5000)
    return [
        row("a single box", Case(a_single_box, is_small=True)),
        row("tiny and huge boxes", Case(partial(tiny_and_huge, 2000))),
        row("one giant box", Case(partial(under_a_giant, 5000))),
        *(row(f"IoU {iou}", Case(crowd, iou)) for iou in (0.1, 0.3)),
        *(row(form.name, Case(crowd, form=form)) for form in FORMS),
        # To OpenCV, all tiny boxes are equal.
        *(row(name_of(each), Case(partial(laid_out, each)), has_opencv=False) for each in LAYOUTS),
        ios_row("1,000 boxes", partial(clustered, 1000)),
        *(ios_row(name_of(each), partial(laid_out, each)) for each in (any_shape, concentric)),
    ]
