"""PP-OCR's steps on a rendered page. The networks run once, untimed, and are then replayed."""

import importlib.util
import itertools
import runpy
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import foveal as fv
from workload import Call, Peer, Row

ROOT = Path(__file__).resolve().parents[2]
WIDTH, HEIGHT, LINES = 1240, 1754, 30
SENTENCE = "The ferry leaves the north pier every twenty minutes and returns before the tide turns"


@cache
def page() -> Any:
    """A4 at 150 dpi, turned by two degrees, in BGR. Lines have from 4 to 15 words."""
    rows = [[" ".join(SENTENCE.split()[: 15 - 7 * line % 12])] for line in range(LINES)]
    render = runpy.run_path(str(ROOT / "tests/rendered_page.py"))["render"]
    return np.ascontiguousarray(np.asarray(render(2, rows, (WIDTH, HEIGHT)))[..., ::-1])


def model_path(task: str) -> str:
    package = importlib.util.find_spec("rapidocr")
    assert package is not None
    return str(next(Path(str(package.origin)).parent.glob(f"models/*_{task}_*.onnx")))


@cache
def network(task: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # No pool is left to spin during the timings.
    return onnxruntime.InferenceSession(model_path(task), options)


def infer(task: str, batch: Any) -> Any:
    return network(task).run(None, {"x": batch})[0]


def replaying(pipeline: Callable[[Call], Any]) -> Call:
    """`pipeline(infer)`, with the outputs of its first run in place of the networks."""
    outputs = []

    def record(task: str, batch: Any) -> Any:
        outputs.append(infer(task, batch))
        return outputs[-1]

    pipeline(record)
    recorded = itertools.cycle(outputs)
    return partial(pipeline, lambda task, batch: next(recorded))


def our_pipeline() -> Call:
    example = runpy.run_path(str(ROOT / "examples/ocr/read_page.py"))
    read_page, characters = example["read_page"], example["characters_of"](network("rec"))
    photo = np.ascontiguousarray(page()[..., ::-1])

    def pipeline(run: Call) -> Any:
        read_page.__globals__["run"] = run
        return read_page("det", "rec", characters, photo)

    return replaying(pipeline)


@cache
def rapidocr() -> Any:
    from rapidocr import RapidOCR

    paths = {f"{task.title()}.model_path": model_path(task) for task in ("det", "rec")}
    return RapidOCR(params=paths | {"Global.use_cls": False, "Global.log_level": "error"})


def their_pipeline() -> Call:
    def pipeline(run: Call) -> Any:
        rapidocr()._load_det_model().session = partial(run, "det")
        rapidocr()._load_rec_model().session = partial(run, "rec")
        return rapidocr()(page()).txts

    return replaying(pipeline)


def preprocess(image: Any) -> Any:
    return fv.ocr.preprocess(image, channel_order="bgr")[0]


def preprocess_in_opencv(image: Any) -> Call:
    import cv2

    size = fv.ocr.preprocess(image)[1][0].input_size[::-1]
    return lambda: normalise(cv2.resize(image, size), np.empty((3, *size[::-1]), np.float32))


def normalise(image: Any, planes: Any) -> Any:
    import cv2

    for source, plane in zip(cv2.split(image), planes, strict=True):
        np.subtract(source, np.float32(127.5), out=plane)
        plane *= np.float32(1 / 127.5)
    return planes


@cache
def detected() -> tuple[Any, fv.yolo.Letterbox]:
    batch, (letterbox,) = fv.ocr.preprocess(page(), channel_order="bgr")
    return infer("det", batch), letterbox


def find_lines_in_rapidocr() -> Call:
    return partial(rapidocr()._load_det_model().postprocess_op, detected()[0], (HEIGHT, WIDTH))


def check_boxes(ours: Any, theirs: Any) -> None:
    distances = abs(fv.rotated.corners(ours[0])[:, None] - theirs[0]).max(axis=(2, 3))
    assert distances.shape == (LINES, LINES)
    assert distances.min(axis=1).max() < 3


@cache
def six_lines() -> Any:
    """One batch of the longest lines."""
    boxes, _ = fv.ocr.find_lines(*detected())
    return boxes[np.argsort(boxes[:, 2] / boxes[:, 3])[-6:]]


def crop(image: Any, boxes: Any) -> Any:
    return fv.ocr.crop_lines(image, boxes, channel_order="bgr")[0]


def crop_in_opencv(image: Any, boxes: Any) -> Call:
    """One warp per line, where RapidOCR warps and then resizes."""
    import cv2

    flags = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    ours, widths = fv.ocr.crop_lines(image, boxes)
    warps = []
    for (origin, right, _, below), width in zip(fv.rotated.corners(boxes), widths, strict=True):
        axes = np.c_[(right - origin) / width, (below - origin) / 48]
        warps.append((np.c_[axes, origin + axes.sum(axis=1) / 2 - 0.5], (width, 48)))

    def run() -> Any:
        batch = np.zeros(ours.shape, np.float32)
        for planes, (matrix, size) in zip(batch, warps, strict=True):
            normalise(cv2.warpAffine(image, matrix, size, **flags), planes[..., : size[0]])
        return batch

    return run


def within(levels: float) -> Callable[[Any, Any], None]:
    return lambda ours, theirs: np.testing.assert_allclose(
        ours, theirs.reshape(ours.shape), rtol=0, atol=levels / 127.4
    )


@cache
def recognised() -> Any:
    return infer("rec", crop(page(), six_lines()))


def decode_in_numpy(scores: Any) -> Any:
    """One pass, where RapidOCR makes two."""
    best = scores.argmax(axis=2)
    starts = (best != 0) & (np.diff(best, prepend=0) != 0)
    probabilities = np.take_along_axis(scores, best[..., None], 2)[..., 0]
    return best[starts], (probabilities * starts).sum(axis=1) / starts.sum(axis=1)


def check_tokens(ours: Any, theirs: Any) -> None:
    np.testing.assert_array_equal(ours[0].values, theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], 1e-5)


def check_texts(ours: Any, theirs: Any) -> None:
    assert len(ours) == LINES
    assert ours == list(theirs)


def as_is(result: Any) -> Any:
    return result


def rows() -> list[Row]:
    numpy = [Peer("NumPy", lambda: partial(decode_in_numpy, recognised()), as_is)]
    return [
        Row(
            f"ocr.preprocess, {WIDTH} x {HEIGHT}",
            lambda: partial(preprocess, page()),
            [Peer("OpenCV + NumPy", lambda: preprocess_in_opencv(page()))],
            read_bytes=lambda: page().nbytes,
            written_bytes=lambda: 4 * page().nbytes,
            check=within(1),
        ),
        Row(
            f"ocr.find_lines, {LINES} lines",
            lambda: partial(fv.ocr.find_lines, *detected()),
            [Peer("RapidOCR", find_lines_in_rapidocr, as_is)],
            read_bytes=lambda: detected()[0].nbytes,
            check=check_boxes,
        ),
        Row(
            "ocr.crop_lines, 6 lines",
            lambda: partial(crop, page(), six_lines()),
            [Peer("OpenCV + NumPy", lambda: crop_in_opencv(page(), six_lines()))],
            written_bytes=lambda: crop(page(), six_lines()).nbytes,
            check=within(3),
        ),
        Row(
            "ocr.ctc_decode, 6 lines, 18,710 classes",
            lambda: partial(fv.ocr.ctc_decode, recognised()),
            numpy,
            read_bytes=lambda: recognised().nbytes,
            check=check_tokens,
        ),
        Row(
            "ocr.ctc_decode, the same with sums_to_one",
            lambda: partial(fv.ocr.ctc_decode, recognised(), sums_to_one=True),
            numpy,
            check=check_tokens,
        ),
        Row(
            f"PP-OCR without its networks, {LINES} lines",
            our_pipeline,
            [Peer("RapidOCR", their_pipeline, as_is)],
            check=check_texts,
        ),
    ]
