"""The steps around a text detector and a recogniser, with defaults for PP-OCR's models."""

from foveal import _publish
from foveal.ocr._detection import *
from foveal.ocr._recognition import *

_publish.publish(globals())
