"""Point clouds: sampling, neighbour search, and the features of points."""

from foveal import _publish
from foveal.points._features import *
from foveal.points._search import *

_publish.publish(globals())
