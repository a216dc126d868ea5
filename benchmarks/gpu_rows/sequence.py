from collections.abc import Iterator
from functools import partial

from torch.nn import functional

import foveal as fv
from gpu_rows.row import Row, put
from workloads import im2sequence


def rows_of(name: str, case: im2sequence.Case) -> Iterator[Row]:
    x, grad = put(case.x()), put(case.grad())
    cut = im2sequence.by_views(case, x)
    columns = grad.view(case.shape[0], -1, case.sequences[1]).transpose(1, 2)
    fold = partial(functional.fold, columns, case.shape[2:], **case.options())
    forward = partial(fv.im2sequence, x, **case.options())
    backward = partial(fv.im2sequence_backward, grad, case.shape, **case.options())
    moved = x.nbytes + grad.nbytes
    yield Row(f"im2sequence, {name}", lambda: forward().values, "Tensor.unfold", cut, moved)
    yield Row(f"im2sequence_backward, {name}", backward, "torch fold", fold, moved)


def rows() -> Iterator[Row]:
    for name, case in im2sequence.CASES.items():
        yield from rows_of(name, case)
