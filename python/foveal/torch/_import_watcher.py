"""Sees modules as they are imported, so that a patch need not import them itself."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """Calls `visit` on each module whose name `matches`, once its code has run."""

    def __init__(
        self, matches: Callable[[str], object], visit: Callable[[ModuleType], None]
    ) -> None:
        self._matches, self._visit = matches, visit

    def start(self) -> list[ModuleType]:
        """Gives those imported so far. It never stops: that could upset another thread's import."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        return [each for name, each in sys.modules.copy().items() if self._matches(name) and each]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._matches(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    vars(spec)["loader"] = _Loader(spec.loader, self._visit)
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, visit: Callable[[ModuleType], None]) -> None:
        self._loader, self._visit = loader, visit

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._visit(module)
