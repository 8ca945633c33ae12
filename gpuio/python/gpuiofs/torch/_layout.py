"""Lays out an archive as a list of buffers, in which the storages stay where they are.

torch.save does the work. Under skip_data() it seeks over each storage, in the order in which the
pickle names them, and leaves their checksums zero.
"""

import contextlib
import errno
import pickle
import types
from collections import OrderedDict
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

_PLAIN = frozenset(
    (int, float, str, tuple, bool, type(None), type, types.FunctionType, dict, OrderedDict)
)
_STORAGES = torch.UntypedStorage, torch.TypedStorage


def bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class _Frames(list[bytearray]):
    """A file that keeps what is written between its holes."""

    def write(self, data: memoryview) -> None:
        self[-1] += data

    def seek(self, size: int, whence: int) -> None:
        self.append(bytearray())

    def flush(self) -> None:
        pass


class _Finder:
    """A pickle_module for torch.save, which notes each storage and the tensors that view it."""

    __name__ = "pickle"

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.found: dict[str, tuple[Any, list[Any]]] = {}
        self._seen: set[int] = set()
        self._tensors: list[Any] = []  # those whose storage comes next
        note = self._note

        class Pickler(pickle.Pickler):
            def __init__(self, *args: Any, **options: Any) -> None:
                name_of = self.persistent_id  # PyTorch's, from its subclass
                vars(self)["persistent_id"] = lambda obj: (
                    None if type(obj) in _PLAIN else note(obj, name_of)
                )
                super().__init__(*args, **options)

            def dump(self, obj: object) -> None:
                try:
                    super().dump(obj)
                finally:
                    self.clear_memo()  # a cycle would keep the tensors until the next collection
                # Only now, because quantized and nested tensors refuse to be pickled under it.
                cleanup.enter_context(torch.serialization.skip_data())

        self.Pickler = Pickler
        cleanup.callback(self._clear)

    def _note(self, obj: Any, name_of: Any) -> Any:
        # A Parameter is followed by its .data, which has another version counter. A tensor that
        # the pickle already has is followed by nothing.
        if issubclass(type(obj), torch.Tensor) and id(obj) not in self._seen:
            self._seen.add(id(obj))
            self._tensors.append(obj)
        if not issubclass(type(obj), _STORAGES):
            return None
        name = name_of(obj)
        _, users = self.found.setdefault(name[2], (getattr(obj, "_untyped_storage", obj), []))
        users += self._tensors
        self._tensors.clear()
        return name

    def _clear(self) -> None:
        self.found, self._tensors = {}, []


class Layout:
    """The archive of `obj` is frames[0], storages[0], frames[1] and so on, to the last frame.

    Each storage is a tensor of bytes, and `users` has the tensors of `obj` that view it.
    """

    def __init__(self, obj: object) -> None:
        if torch.__version__ < "2.7":  # which writes the storages in another order
            raise OSError(errno.EOPNOTSUPP, f"saving needs PyTorch 2.7, not {torch.__version__}")
        self.frames = _Frames([bytearray()])
        with contextlib.ExitStack() as cleanup:
            finder = _Finder(cleanup)
            torch.save(obj, self.frames, pickle_module=finder)
            found = [(storage, users) for storage, users in finder.found.values() if len(storage)]
        self.users = [users for _, users in found]
        self.storages = [
            bytes_of(storage if storage.device.type in ("cpu", "cuda") else storage.cpu())
            for storage, _ in found
        ]

    def buffers(self) -> list[Any]:
        first, *rest = map(bytes, self.frames)
        pairs = zip(self.storages, rest, strict=True)
        return [first, *(buffer for pair in pairs for buffer in pair)]


def size_of(buffers: list[Any]) -> int:
    return sum(len(each) if type(each) is bytes else each.nbytes for each in buffers)
