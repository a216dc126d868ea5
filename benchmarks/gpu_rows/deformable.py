from collections.abc import Iterator
from dataclasses import replace

import foveal.torch as ft
from gpu_rows.row import Row, put
from workload import Call
from workloads.deformable import CASES, Case, by_grid_sample, torch_call

PEER = "torch grid_sample"


def rows_of(name: str, case: Case) -> Iterator[Row]:
    tensors, shapes = [put(array) for array in case.arrays()], put(case.shapes)

    def calls(backward: bool) -> tuple[Call, Call]:
        ours = torch_call(ft.deformable_attention, shapes, tensors, backward)
        return ours, torch_call(by_grid_sample, case.shapes, tensors, backward)

    moved = sum(tensor.nbytes for tensor in tensors)
    ours, theirs = calls(backward=False)
    yield Row(f"deformable_attention, {name}", ours, PEER, theirs, moved)
    # The locations' gradients are not compared: they jump where the peer rounds a sample into the
    # next cell.
    our_grads, their_grads = calls(backward=True)
    yield Row(
        f"deformable_attention_backward, {name}",
        lambda: our_grads()[::2],
        PEER,
        lambda: their_grads()[::2],
        2 * moved - tensors[0].nbytes,
    )


def rows() -> Iterator[Row]:
    yield from rows_of("encoder", CASES["encoder"])
    yield from rows_of("decoder", CASES["decoder"])
    yield from rows_of("decoder, 16 images", replace(CASES["decoder"], images=16))
