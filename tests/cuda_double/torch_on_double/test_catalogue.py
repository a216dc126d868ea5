"""Random calls on torch's tensors. Each is an allocation of exactly its size, as is each result."""

from functools import partial

import pytest
import torch

import foveal as fv
from cases import CASES
from cases.draw import FLOATS, Draw
from operator_table import listed_operators
from torch_inputs import as_tensor


@pytest.mark.parametrize("name", listed_operators())
def test_calls_on_a_side_stream_of_another_device_match_the_reference(name):
    case = CASES[name]
    for seed, dtype in enumerate(FLOATS, 100):
        call = case.draw(Draw(seed, dtypes=[dtype]))
        with torch.cuda.stream(torch.cuda.Stream(1)):
            on_device = call.map(partial(as_tensor, device="cuda:1"))
            with torch.cuda.device(0), fv.context(check_values="deferred"):
                case.assert_matches(call, on_device(), call("reference"))
    fv.synchronize("cuda:1")
