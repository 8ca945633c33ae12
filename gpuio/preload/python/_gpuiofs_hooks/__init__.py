"""Hooks the loaders that the copy hook cannot reach, when the program imports them.

This runs at every interpreter's start, perhaps with no bytecode cached, so it is short and imports
nothing that is not already loaded. The subpackage gpuiofs is a copy of the public package.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# These load before anyone can bind a name from them. Each hook has an install(module).
_HOOKS = {
    "safetensors._safetensors_rust": "safetensors_hook",
    "torch.serialization": "torch_hook",
}


def _install(module: "ModuleType") -> None:
    try:  # noqa: SIM105
        __import__(f"{__name__}.{_HOOKS[module.__name__]}", fromlist=["install"]).install(module)
    except Exception:  # the program keeps the original
        pass


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _install(module)


class _Finder:
    def __init__(self) -> None:
        self._finding: set[str] = set()  # another import hook may ask all finders in its turn

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _HOOKS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


sys.meta_path.insert(0, _Finder())
