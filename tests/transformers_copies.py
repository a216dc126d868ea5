"""Finds the copies of deformable attention in the installed transformers, and calls them."""

import ast
import importlib
import inspect
import re
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

import foveal as fv
from detection_transformers import transformers
from torch_inputs import noise

SHAPES = [(5, 9), (7, 3), (1, 2)]
_ROOT = Path(transformers.__file__).parent


def _copies_in(path):
    """Whatever its name, a copy calls `grid_sample`, and speaks of attention or deformation."""
    source = path.read_text(encoding="utf-8")
    # Modular files are what the models' files are generated from. No model runs them.
    if "grid_sample" not in source or path.name.startswith("modular_"):
        return
    module = ".".join(path.relative_to(_ROOT.parent).with_suffix("").parts)
    # Parsing whole files would take seconds.
    for block in re.split(r"\n(?=(?:def|class) )", source):
        if "grid_sample(" not in block:
            continue
        top = ast.parse(block + "\ndef after_any_decorator(): ...").body[0]
        for node in top.body if isinstance(top, ast.ClassDef) else [top]:
            code = ast.unparse(node)
            if "grid_sample(" in code and re.search("(?i)attention|attn|deform", top.name + code):
                yield module, top.name


#: Modules, each with the name of a function or a class.
COPIES = [copy for path in sorted(_ROOT.rglob("*.py")) for copy in _copies_in(path)]


class Attention(torch.nn.Module):
    """Any copy, as a function of the values, locations and weights."""

    def __init__(self, module, name, method="default", shapes=SHAPES):
        super().__init__()
        copy = getattr(importlib.import_module(module), name)
        self.copy = copy() if inspect.isclass(copy) else copy
        self.names = list(inspect.signature(getattr(self.copy, "forward", self.copy)).parameters)
        self.method, self.shapes = method, shapes
        # Older versions call `item` on each side.
        self.needs_tensor = ".item()" in inspect.getsource(copy)

    def inputs(self, dtype=torch.float32):
        """Some locations lie outside the levels."""
        samples = (2, 11, 3, 12) if "num_points_list" in self.names else (2, 11, 3, 3, 4)
        arrays = (noise(2, 68, 3, 8), 0.5 + 0.4 * noise(*samples, 2), noise(*samples, seed=1))
        return tuple(array.to(dtype).requires_grad_() for array in arrays)

    def forward(self, value, locations, weights):
        known = {
            "value": value,
            "value_spatial_shapes": torch.tensor(self.shapes) if self.needs_tensor else self.shapes,
            "value_spatial_shapes_list": self.shapes,
            "level_start_index": None,
            "sampling_locations": locations,
            "attention_weights": weights,
            "im2col_step": 64,
            "num_points_list": [3, 7, 2],
            "method": self.method,
        }
        return self.copy(**{name: known[name] for name in self.names})


@contextmanager
def attention_run():
    """Lists foveal's kernels that complete a call."""
    ran = []

    def spy(kernel, label):
        def record(*arguments, **options):
            result = kernel(*arguments, **options)
            ran.append(label)
            return result

        return mock.patch.object(fv, kernel.__name__, record)

    with spy(fv.deformable_attention, "forward"), spy(fv.deformable_attention_backward, "backward"):
        yield ran
