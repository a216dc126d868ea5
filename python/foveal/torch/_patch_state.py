"""What all patches share: their devices, and how they overlap and end."""

import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import ClassVar, TypeVar

import torch

import foveal as fv
from foveal.torch._arguments import ArgumentTypeError, ArgumentValueError

_DEVICES = ("cpu", "cuda")
_Self = TypeVar("_Self", bound="Patch")


@cache
def _has_backend(device: str) -> bool:
    """Asked only once a tensor is on the device, since asking starts the CUDA driver."""
    return device == "cpu" or (torch.version.cuda is not None and "cuda" in fv.backends())


def _device_types(caller: str, devices: Iterable[str]) -> frozenset[str]:
    name = f"{caller}: devices"
    if isinstance(devices, str) or not isinstance(devices, Iterable):
        raise ArgumentTypeError(f"{name} must be a sequence such as ('cpu',), got {devices!r}")
    kinds = [str(device) for device in devices]
    if not set(kinds) <= set(_DEVICES):
        raise ArgumentValueError(f"{name} must be among {_DEVICES}, got {kinds}")
    return frozenset(kinds)


class PatchState:
    """The open patches of one library. `install` and `uninstall` run under `lock`."""

    def __init__(
        self,
        caller: str,
        install: Callable[[], object],
        uninstall: Callable[[], object] = lambda: None,
    ) -> None:
        self.caller, self._install, self._uninstall = caller, install, uninstall
        self.lock = threading.RLock()
        self.open: dict[Patch, frozenset[str]] = {}
        # The union of their devices. It is replaced, not mutated, so calls read it lock-free.
        self._devices: frozenset[str] = frozenset()

    def covers(self, device: str) -> bool:
        """Whether tensors on this type of device go to foveal now."""
        return device in self._devices and _has_backend(device)

    def add(self, patch: "Patch", devices: Iterable[str]) -> None:
        kinds = _device_types(self.caller, devices)
        with self.lock:
            try:
                self._install()
            except BaseException:
                self.remove(patch)
                raise
            self.open[patch] = kinds
            self._devices |= kinds

    def remove(self, patch: "Patch") -> None:
        with self.lock:
            self.open.pop(patch, None)
            self._devices = frozenset().union(*self.open.values())
            if not self.open:
                self._uninstall()


class Patch:
    _state: ClassVar[PatchState]

    def __init__(self, *, devices: Iterable[str] = ("cpu",)) -> None:
        self._state.add(self, devices)

    def undo(self) -> None:
        """Ends this patch; other open patches stay active. Calling it again does nothing."""
        self._state.remove(self)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.undo()
