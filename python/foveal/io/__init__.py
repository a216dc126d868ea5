"""Readers of files."""

from foveal import _publish
from foveal.io._points import read_points

__all__ = ["read_points"]

_publish.publish(globals())
