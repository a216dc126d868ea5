"""torch's own operators on CUDA tensors: its CPU kernels, queued on the current stream.

As on a GPU, one waits if it copies to or from the host, or if its result's shape depends on values.
"""

import ctypes
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import cuda_double

aten = torch.ops.aten
# These touch no element, so their CPU kernels do for any tensor.
_ON_METADATA = {
    *(aten.view, aten.as_strided, aten._reshape_alias, aten.unfold, aten.view_as_real),
    *(aten.resize_, aten.set_, aten.is_set_to),
}
_TAKE_HOST_INDICES = {aten.index, aten._index_put_impl_}
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_queued = {}
_libraries = []


def on_host(tensor):
    """The same memory as a CPU tensor, which does not keep it alive."""
    storage = tensor.untyped_storage()
    if not tensor.is_cuda or tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype) if tensor.is_cuda else tensor.clone()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype, count=len(memory) // tensor.itemsize)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def on_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def mark_written(alias):
    if alias.numel() > 0:
        span = 1 + sum(
            (size - 1) * step for size, step in zip(alias.shape, alias.stride(), strict=True)
        )
        cuda_double.library.cuda_double_mark_written(
            ctypes.c_void_p(alias.data_ptr()), ctypes.c_size_t(span * alias.itemsize)
        )


def store(alias, values):
    mark_written(alias.copy_(values))


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def run_queued(key):
    work, is_captured = _queued[key]
    if not is_captured:
        del _queued[key]
    with torch.no_grad():
        work()


def enqueue(device, work):
    with torch.cuda.device(device):
        _queued[id(work)] = work, torch.cuda.is_current_stream_capturing()
        torch.cuda.current_stream().call("cudaLaunchHostFunc", run_queued, id(work))


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def copy(target, source, non_blocking=False):
    if not isinstance(source, Tensor):
        source = torch.tensor(source, dtype=target.dtype)
    if target.device == source.device:
        enqueue(target.device, partial(store, on_host(target), on_host(source)))
        return target
    for device in {target.device, source.device} - {torch.device("cpu")}:
        torch.cuda.current_stream(device).synchronize()
    if not target.is_cuda:
        return target.copy_(on_host(source))
    store(on_host(target), on_host(source))
    return target


def mutated(op, arguments, options):
    given = (
        dict(zip((each.name for each in op._schema.arguments), arguments, strict=False)) | options
    )
    names = [each.name for each in op._schema.arguments if each.is_write]
    return tensors_in([given.get(name) for name in names])


def run(op, *arguments, **options):
    if op.overloadpacket in _ON_METADATA:
        return op.redispatch(_CPU, *arguments, **options)
    if op.name() == "torchvision::nms":  # Its CUDA kernel takes the threshold as a float.
        arguments = *arguments[:2], ctypes.c_float(arguments[2]).value
    call = arguments, options
    devices = {x.device for x in tensors_in(call) if x.is_cuda or x.dim() > 0}
    if op.overloadpacket in _TAKE_HOST_INDICES:
        devices.discard(torch.device("cpu"))
    if len(devices) != 1:
        raise RuntimeError(f"{op}: expected all tensors to be on the same device, got {devices}")
    (device,) = devices
    # Past patch_torchvision, which may have replaced the CPU's kernel too.
    kernel = op if op.namespace == "aten" else partial(op.redispatch, _CPU)
    # A rehearsal gives the results' shapes.
    rehearsal = tree_map_only(Tensor, on_meta, call)
    try:
        results = op(*rehearsal[0], **rehearsal[1])
    except RuntimeError:
        torch.cuda.current_stream(device).synchronize()
        rehearsal = tree_map_only(Tensor, lambda x: on_host(x).clone(), call)
        results = kernel(*rehearsal[0], **rehearsal[1])
    targets = {}
    for real, model in zip(mutated(op, *call), mutated(op, *rehearsal), strict=True):
        targets[id(model)] = real if real.shape == model.shape else real.resize_(model.shape)

    def allocate(model):
        if id(model) in targets:
            return targets[id(model)]
        return torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device=device)

    results = tree_map_only(Tensor, allocate, results)
    aliases = tree_map_only(Tensor, on_host, call)
    outputs = [on_host(x) for x in tensors_in(results)]

    def work():
        computed = tensors_in(kernel(*aliases[0], **aliases[1]))
        for alias, values in zip(outputs, computed, strict=False):
            store(alias, values)
        for alias in mutated(op, *aliases):
            mark_written(alias)

    enqueue(device, work)
    return results


def install():
    everything, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(run, "CUDA")
    own.impl("copy_", copy, "CUDA")
    _libraries.extend([everything, own])
