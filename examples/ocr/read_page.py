"""Prints the text in a photo. onnxruntime runs PP-OCR's two networks, and foveal does the rest."""

import argparse

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

import foveal as fv

BATCH_LINES = 6
MIN_CONFIDENCE = 0.5


def run(network: onnxruntime.InferenceSession, batch: np.ndarray) -> np.ndarray:
    return np.asarray(network.run(None, {network.get_inputs()[0].name: batch})[0])


def read_page(
    detector: onnxruntime.InferenceSession,
    recogniser: onnxruntime.InferenceSession,
    characters: list[str],
    photo: np.ndarray,
) -> list[str]:
    batch, letterbox = fv.ocr.preprocess(photo)
    boxes, _ = fv.ocr.find_lines(run(detector, batch), letterbox)

    # Lines of similar length share a batch, so that little of it is padding.
    by_length = np.argsort(boxes[:, 2] / boxes[:, 3])
    texts = [""] * len(boxes)
    for start in range(0, len(boxes), BATCH_LINES):
        lines = by_length[start : start + BATCH_LINES]
        crops, _ = fv.ocr.crop_lines(photo, boxes[lines])
        tokens, confidences = fv.ocr.ctc_decode(run(recogniser, crops), sums_to_one=True)
        for line, classes, confidence in zip(lines, tokens, confidences, strict=True):
            if confidence >= MIN_CONFIDENCE:
                texts[line] = "".join(characters[index] for index in classes).strip()
    return [text for text in texts if text]


def characters_of(recogniser: onnxruntime.InferenceSession) -> list[str]:
    """The text of each class: the blank, those in the model's metadata, and a space."""
    listed = recogniser.get_modelmeta().custom_metadata_map.get("character")
    if listed is None:
        raise SystemExit("the recogniser must list its characters in its metadata, as 'character'")
    return ["", *listed.removesuffix("\n").split("\n"), " "]


def read_photo(path: str) -> np.ndarray:
    """Upright, and on grey where it is transparent, so that black and white text both show."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I;16"):  # Pillow would clip a scan's 16 bits to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    paper = Image.new("RGBA", image.size, "grey")
    return np.asarray(Image.alpha_composite(paper, image.convert("RGBA")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", help="an ONNX file")
    parser.add_argument("recogniser", help="an ONNX file")
    parser.add_argument("photo")
    arguments = parser.parse_args()
    detector = onnxruntime.InferenceSession(arguments.detector)
    recogniser = onnxruntime.InferenceSession(arguments.recogniser)
    photo = read_photo(arguments.photo)
    for text in read_page(detector, recogniser, characters_of(recogniser), photo):
        print(text)


if __name__ == "__main__":
    main()
