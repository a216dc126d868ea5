from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, FORMS, count_of
from inputs import DATA, Floats, has_data
from workload import Call, Peer, Row

V5_HEADS = "expected/street_crowd.yolov5n_fp16.heads.npz"
V8_HEADS = "expected/street_crowd.yolov8n_int8.heads.npz"
STRIDES = (8, 16, 32)
SCORE, IOU = 0.25, 0.45


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@cache
def v5_heads() -> list[Floats]:
    file = np.load(DATA / V5_HEADS)
    return [file[f"head_s{stride}"].astype(np.float32) for stride in STRIDES]


@cache
def v8_export() -> Floats:
    """The recorded heads, decoded as the export's last layers do: [1, 84, 8400]."""
    file = np.load(DATA / V8_HEADS)
    levels = []
    for stride in STRIDES:
        side = 640 // stride
        weights = np.exp(file[f"box_s{stride}"].astype(np.float64).reshape(4, 16, -1))
        reach = (weights * np.arange(16)[:, None]).sum(1) / weights.sum(1)
        centres = np.indices((side, side))[::-1].reshape(2, -1) + 0.5
        boxes = np.vstack([centres + (reach[2:] - reach[:2]) / 2, reach[:2] + reach[2:]]) * stride
        scores = sigmoid(file[f"cls_s{stride}"].astype(np.float64).reshape(80, -1))
        levels.append(np.vstack([boxes, scores]))
    return np.hstack(levels)[None].astype(np.float32)


def with_foveal(name: str, outputs: Call, iou: float = IOU) -> Call:
    arrays = outputs()
    classes = arrays.shape[1] - 4 if name == "yolov8" else 80
    preset = fv.yolo.preset(name, num_classes=classes, iou_threshold=iou)
    return lambda: fv.yolo.postprocess(arrays, preset)


def v5_with_torch() -> Call:
    """The usual steps: sigmoid, decode, filter, NMS."""
    import torch
    import torchvision

    heads = [torch.from_numpy(head) for head in v5_heads()]
    anchors = torch.tensor(fv.yolo.preset("yolov5").anchors).view(3, 3, 1, 1, 2)
    cells = [np.indices(head.shape[2:])[::-1].transpose(1, 2, 0) - 0.5 for head in heads]
    grids = [torch.from_numpy(grid.astype(np.float32)) for grid in cells]

    def run() -> Any:
        levels = []
        for head, grid, sizes, stride in zip(heads, grids, anchors, STRIDES, strict=True):
            y = head.view(3, 85, *head.shape[2:]).permute(0, 2, 3, 1).contiguous().sigmoid_()
            y[..., :2] = (y[..., :2] * 2 + grid) * stride
            y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * sizes
            levels.append(y.view(-1, 85))
        rows = torch.cat(levels)
        rows = rows[rows[:, 4] > SCORE]
        scores, classes = (rows[:, 5:] * rows[:, 4:5]).max(1)
        good = scores > SCORE
        boxes = torchvision.ops.box_convert(rows[good, :4], "cxcywh", "xyxy")
        return boxes[torchvision.ops.batched_nms(boxes, scores[good], classes[good], IOU)]

    return run


def suppress_with_opencv(
    cv2: Any, centres: Any, sizes: Any, scores: Any, classes: Any, iou: float = IOU
) -> Any:
    boxes = np.hstack([centres - sizes / 2, sizes])
    kept = boxes[cv2.dnn.NMSBoxesBatched(boxes, scores, classes, SCORE, iou)]
    kept[:, 2:] += kept[:, :2]
    return kept


def v5_with_numpy() -> Call:
    """Thresholds the objectness logits first, and decodes the survivors of all levels at once."""
    import cv2

    heads = [head.reshape(3, 85, -1) for head in v5_heads()]
    anchors = np.array(fv.yolo.preset("yolov5").anchors, np.float32).reshape(9, 2)
    strides = np.repeat(np.array(STRIDES), 3)
    gate = np.float32(np.log(SCORE / (1 - SCORE)))

    def run() -> Any:
        picked, kinds, places = [], [], []
        for level, head in enumerate(heads):
            anchor, cell = np.divmod(np.flatnonzero(head[:, 4] > gate), head.shape[2])
            picked.append(head[anchor, :, cell])
            kinds.append(anchor + 3 * level)
            places.append(cell)
        logits, kind = np.concatenate(picked), np.concatenate(kinds)
        stride = strides[kind]
        y, x = np.divmod(np.concatenate(places), 640 // stride)
        classes = logits[:, 5:].argmax(1)
        fields = sigmoid(logits[:, :5])
        scores = fields[:, 4] * sigmoid(logits[np.arange(len(logits)), 5 + classes])
        centres = (2 * fields[:, :2] - 0.5 + np.stack([x, y], 1)) * stride[:, None]
        sizes = (2 * fields[:, 2:4]) ** 2 * anchors[kind]
        return suppress_with_opencv(cv2, centres, sizes, scores, classes)

    return run


def v8_with_numpy(outputs: Call, iou: float) -> Call:
    import cv2

    export = outputs()[0]

    def run() -> Any:
        # NumPy's maximum of narrow floats is slower than widening them.
        wide = export.astype(np.float32) if export.itemsize == 2 else export
        best = wide[4:].max(0)
        good = np.flatnonzero(best > SCORE)
        rows = wide[:, good].T
        classes = rows[:, 4:].argmax(1)
        return suppress_with_opencv(cv2, rows[:, :2], rows[:, 2:4], best[good], classes, iou)

    return run


def same_boxes(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours[0].boxes, theirs, atol=1e-3)


def v8_row(name: str, outputs: Call = v8_export, iou: float = IOU) -> Row:
    ours = partial(with_foveal, "yolov8", outputs, iou)
    peers = [Peer("NumPy + OpenCV", partial(v8_with_numpy, outputs, iou))]
    return Row(f"yolo.postprocess, {name}", ours, peers, check=same_boxes)


def rows() -> list[Row]:
    if not (has_data(V5_HEADS) and has_data(V8_HEADS)):
        return []
    v5_peers = [Peer("torch", v5_with_torch), Peer("NumPy + OpenCV", v5_with_numpy)]
    found = [
        Row(
            f"yolo.postprocess, YOLOv5 raw heads, against {peer.name}",
            partial(with_foveal, "yolov5", v5_heads),
            [peer],
            # The objectness planes alone.
            read_bytes=lambda: sum(head.nbytes for head in v5_heads()) / 85,
            check=same_boxes,
        )
        for peer in v5_peers
    ]
    return [*found, replace(v8_row("YOLOv8 export"), read_bytes=lambda: v8_export()[:, 4:].nbytes)]


def v8_with_classes(count: int) -> Floats:
    """The recorded export, with its classes folded into fewer or followed by unlikely ones."""
    export = v8_export()
    scores = np.full((1, count, export.shape[2]), 1e-4, np.float32)
    for label in range(80):
        np.maximum(scores[:, label % count], export[:, 4 + label], out=scores[:, label % count])
    return np.concatenate([export[:, :4], scores], axis=1)


def cliffs() -> list[Row]:
    if not has_data(V8_HEADS):
        return []
    return [
        *(v8_row(count_of(n, "class"), partial(v8_with_classes, n)) for n in CHANNELS),
        *(v8_row(f"IoU {iou}", iou=iou) for iou in (0.1, 0.3)),
        *(v8_row(form.name, partial(lambda form: form(v8_export()), form)) for form in FORMS),
    ]
