"""Checks that tensors which share memory are given values that agree."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from ._fit import USE_RUN
from ._header import FormatError, listing, malformed
from ._pytorch import _Tensors
from ._select import Selection
from ._targets import Assignment, extent, identity, is_plain, part_of, read

# Tied weights are often a model's largest, so they are compared in parts of this size.
PART_SIZE = 8 << 20
_ALIGNMENT = 16  # the largest item


def _overlapping(assignments: Iterable[Assignment]) -> Iterator[list[Assignment]]:
    """The groups of two or more whose extents overlap."""
    stand_ins: dict[int, Any] = {}
    placed = []
    for tensor, selection in assignments:
        if not selection.size:
            continue
        # The whole of a DTensor is compared, so that every rank comes to the same verdict.
        if not is_plain(tensor):
            whole = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
            tensor = stand_ins.setdefault(id(tensor), whole)
        placed.append((extent(tensor), tensor, selection))
    placed.sort(key=lambda each: each[0])
    group: list[Assignment] = []
    reach = (0, 0)
    for (space, start, end), tensor, selection in placed:
        if not group or (space, start) >= reach:
            if len(group) > 1:
                yield group
            group, reach = [], (space, end)
        group.append((tensor, selection))
        reach = max(reach, (space, end))
    if len(group) > 1:
        yield group


def _equal(first: Any, second: Any) -> bool:
    """By bits, which is how a NaN equals itself, or by value, which is how the two zeros do."""
    bits = (_Tensors("cpu").as_bytes(each.contiguous()) for each in (first, second))
    return bool(torch.equal(*bits) or (first.element_size() > 1 and torch.equal(first, second)))


def _conflict(selections: Iterable[Selection]) -> FormatError:
    paths = {selection.name: selection.info.path for selection in selections}
    return malformed(
        min(paths.values()),
        f"the module ties {listing(paths)}, but the checkpoint gives them different values; give "
        f"each a tensor of its own first, or if it is a transformers model, {USE_RUN}",
    )


def _check_same_tensor(dtype: Any, selections: list[Selection]) -> None:
    rows = selections[0].shape[0]
    step = max(1, PART_SIZE * rows // selections[0].size)
    for row in range(0, rows, step):
        parts = (part_of(each, (slice(row, row + step),)) for each in selections)
        first = read(next(parts)).to(dtype)
        for part in parts:
            if not _equal(first, read(part).to(dtype)):
                raise _conflict([selections[0], part])


def _check_views(group: list[Assignment]) -> None:
    """Loads them all into scratch memory of the same layout, where each must keep its values."""
    extents = [extent(tensor) for tensor, _ in group]
    base = extents[0][1] - extents[0][1] % _ALIGNMENT
    size = max(end for _, _, end in extents) - base
    scratch = torch.empty(size + -size % _ALIGNMENT, dtype=torch.uint8, device="cpu")
    views = []
    for (tensor, selection), (_, start, _) in zip(group, extents, strict=True):
        offset = (start - base) // tensor.element_size()
        view = scratch.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), offset)
        views.append(view.copy_(read(selection).view(view.shape)))
    for view, (_, selection) in zip(views, group, strict=True):
        if not _equal(view, read(selection).view(view.shape).to(view.dtype)):
            raise _conflict(each for _, each in group)


def check(assignments: Iterable[Assignment]) -> None:
    """Raises FormatError if one would overwrite another with other values. Changes nothing."""
    for group in _overlapping(assignments):
        tensor = group[0][0]
        if tensor.dim() and all(
            identity(other) == identity(tensor) and selection.shape == selection.whole
            for other, selection in group
        ):
            _check_same_tensor(tensor.dtype, [selection for _, selection in group])
        else:
            _check_views(group)
