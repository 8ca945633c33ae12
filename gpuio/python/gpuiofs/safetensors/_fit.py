"""Checks a checkpoint's names and shapes against a module's, and says what to do if they differ."""

from collections.abc import Iterable, Mapping
from typing import Any

from ._header import FormatError, listing, malformed
from ._select import Selection

USE_RUN = "load it with from_pretrained() under `gpuiofs run`"

# The endings of names that transformers renames for every model.
_RENAMED = {
    "gamma": "weight",
    "beta": "bias",
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}
# What torch.compile() and DistributedDataParallel put before the names of the module inside.
_WRAPPERS = {"_orig_mod", "module"}


def check_shape(tensor: Any, selection: Selection) -> None:
    shape = tuple(tensor.shape)
    # Like load_state_dict(), a scalar takes a vector of one item.
    if shape != selection.shape and (shape, selection.shape) != ((), (1,)):
        raise malformed(
            selection.info.path,
            f"{selection.name!r} has the shape {list(selection.shape)} in the checkpoint and "
            f"{list(shape)} in the module",
        )


def _prefix(longer: Iterable[str], shorter: Iterable[str]) -> str | None:
    """The prefix that turns most of `shorter` into names of `longer`, if there is one."""
    bare = set(shorter)
    counts: dict[str, int] = {}
    for name in longer:
        parts = name.split(".", 8)
        for i in range(1, len(parts)):
            if ".".join(parts[i:]) in bare:
                prefix = ".".join(parts[:i]) + "."
                counts[prefix] = counts.get(prefix, 0) + 1
    best = max(counts, key=counts.__getitem__, default=None)
    return best if best and 2 * counts[best] > len(bare) else None


def _renaming(missing: list[str], unexpected: list[str]) -> tuple[str, str] | None:
    lacking = set(missing)
    for name in unexpected:
        stem, dot, last = name.rpartition(".")
        if last in _RENAMED and (new := stem + dot + _RENAMED[last]) in lacking:
            return name, new
    return None


def _advice(module: Any, missing: list[str], unexpected: list[str]) -> str:
    """Never a way to overlook missing names, which would leave a model that does not work."""
    if prefix := _prefix(missing, unexpected):
        cause = f"the module's names have the prefix {listing([prefix])}"
        if _WRAPPERS.issuperset(prefix.split(".")[:-1]):
            cause += f" of a wrapper: pass its attribute {prefix[:-1]}"
        return f"{cause}; if it is a transformers model, {USE_RUN}"
    if prefix := _prefix(unexpected, missing):
        cause = f"the checkpoint's names have the prefix {listing([prefix])}"
        return f"{cause}; if it is a transformers model, {USE_RUN}"
    if pair := _renaming(missing, unexpected):
        return f"transformers renames {listing(pair[:1])} to {listing(pair[1:])}; {USE_RUN}"
    if any(kind.__module__.startswith("transformers.") for kind in type(module).__mro__):
        return f"transformers renames, merges and drops tensors as it loads; {USE_RUN}"
    if missing and unexpected:
        return f"if these are names that transformers renames, {USE_RUN}"
    if missing:
        return "if it is only part of a model, such as one shard, give the model's directory"
    return "if the model works without these, leave them out with names="


def misfit(path: str, module: Any, missing: list[str], unexpected: list[str]) -> FormatError:
    faults = [f"it lacks {listing(missing)}"] if missing else []
    faults += [f"the module has no {listing(unexpected)}"] if unexpected else []
    faults += [_advice(module, missing, unexpected)]
    return malformed(path, f"the checkpoint does not fit the module: {'; '.join(faults)}")


def refusal(
    path: str, text: str, targets: Mapping[str, Any], selections: Mapping[str, Selection]
) -> FormatError:
    """For the errors that load_state_dict() has collected, a line each after its heading."""
    first, *rest = text.split("\n\t")[1:]
    name = first.removeprefix("size mismatch for ").partition(": copying")[0]
    if name in targets and name in selections:
        check_shape(targets[name], selections[name])
    more = f" (and {len(rest)} more)" if rest else ""
    return malformed(path, f"the module refuses the checkpoint: {first[:500]}{more}")
