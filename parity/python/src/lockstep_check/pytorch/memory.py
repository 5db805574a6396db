"""Knows which value of the trace each part of PyTorch's memory holds.

A tensor is only a view of a storage, and ops write in place. Here that becomes a flow of data: a write to a part of
something is an `assign` node, and a read through a view that no op has produced is a `part` node. Memory whose contents
no node accounts for is saved as data when it is first read. So is memory whose seals show that something has written it
unseen. A sparse tensor is its indices and its values, which lie in storages like any other.
"""

import gc
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..trace import Json, Site, Trace, Value
from .backend import TorchBackend
from .seals import Seals
from .tensors import checksum, dtype_name, has_own_dispatch, type_of, with_memory

# A tensor with more elements that is no weight is taken for a whole data set.
DATA_SET = 2**23
_LARGE_WEIGHT = 2**18


class View(NamedTuple):
    dtype: Any
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]
    # Conjugated and negated views of the same memory are other values.
    flipped: tuple[bool, bool] = (False, False)

    @staticmethod
    def of(tensor: Any) -> "View":
        flipped = (tensor.is_conj(), tensor.is_neg())
        return View(tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), flipped)

    @property
    def span(self) -> tuple[int, int]:
        """In bytes, from its first element to the end of its last."""
        length = (
            0 if 0 in self.size else 1 + sum((n - 1) * step for n, step in zip(self.size, self.stride, strict=True))
        )
        return self.offset * self.dtype.itemsize, (self.offset + length) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        expected = 1
        for step, length in sorted(zip(self.stride, self.size, strict=True)):
            if length > 1 and step != expected:
                return False
            expected *= length
        return True

    @property
    def type(self) -> tuple[tuple[int, ...], str]:
        return self.size, dtype_name(self.dtype)

    def within(self, whole: "View") -> Json:
        return {"size": list(self.size), "stride": list(self.stride), "offset": self.offset - whole.offset}


class Region(NamedTuple):
    start: int
    end: int
    view: View
    value: Value


@dataclass
class Contents:
    """Of one storage."""

    # Dense, and none overlaps another.
    regions: list[Region] = field(default_factory=list)
    # The values of views that have been seen since the last write.
    views: dict[View, Value] = field(default_factory=dict)
    # What put the rest there and where, if that is known: a draw, an op that cannot be replayed, or a conversion.
    origin: tuple[Json, Site] | None = None
    # Where it was made, if nothing has been put there.
    uninitialized: Site | None = None
    seals: Seals = field(default_factory=Seals)
    # For memory that PyTorch does not own: checksums of views, from when they were last seen.
    checksums: dict[View, int] = field(default_factory=dict)
    # Where NumPy was given it.
    shared: Site | None = None
    # Whether it holds a leaf that needs a gradient, and where it was last detached.
    is_parameter: bool = False
    detached: Site | None = None
    # Whether it holds a weight, trained or not.
    is_weight: bool = False
    # A large weight is verified once in a turn, and at its update.
    is_verified: bool = False

    def overlapping(self, start: int, end: int) -> list[Region]:
        return [region for region in self.regions if region.start < end and start < region.end]


def is_plain(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor())


def has_memory(tensor: Any) -> bool:
    """Unlike the stand-ins that tracing and transforms put in a tensor's place."""
    if has_own_dispatch(type(tensor)) or not is_plain(tensor) or tensor.is_meta:
        return False
    return not (torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor))


def is_followed(tensor: Any) -> bool:
    return is_plain(tensor) or bool(tensor.is_sparse)


def tensor_in(storage: Any, view: View) -> Any:
    return torch.empty(0, dtype=view.dtype, device=storage.device).set_(storage, view.offset, view.size, view.stride)


def _dense_parts(tensor: Any) -> list[Any]:
    return [tensor._indices(), tensor._values()] if tensor.is_sparse else [tensor] if is_plain(tensor) else []


class Memory:
    def __init__(self, trace: Trace, backend: TorchBackend) -> None:
        self._trace = trace
        self._backend = backend
        self._storages: weakref.WeakKeyDictionary[Any, Contents] = weakref.WeakKeyDictionary()

    def contents(self, tensor: Any) -> Contents:
        storage = (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
        found = self._storages.get(storage)
        if found is None:
            found = self._storages[storage] = Contents()
        return found

    def is_foreign(self, tensor: Any) -> bool:
        """Whether it is a data set, or data in memory that PyTorch does not own. Only what ops read of it is kept."""
        storage, contents = tensor.untyped_storage(), self.contents(tensor)
        if self.is_weight(tensor) or contents.regions:
            return False
        return not storage.resizable() or (storage.nbytes() > DATA_SET * tensor.itemsize and not contents.uninitialized)

    def is_weight(self, tensor: Any) -> bool:
        contents = self.contents(tensor)
        contents.is_weight = contents.is_weight or isinstance(tensor, torch.nn.Parameter)
        return bool(contents.is_weight or tensor.requires_grad)

    def read(self, tensor: Any, site: Site) -> Value:
        """The tensor's value as far as the adapter has seen; `verify` makes that the truth."""
        tensor = with_memory(tensor)
        if tensor.is_sparse:
            parts = [self.read(each, site) for each in _dense_parts(tensor)]
            call = {"coalesced": tensor.is_coalesced(), "aliases": True}
            return self._trace.add("sparse", parts, [type_of(tensor)], site, {"size": list(tensor.shape)}, call)[0]
        if not is_plain(tensor):
            return self._data(tensor, Contents(origin=({"what": "opaque", "op": str(tensor.layout)}, site)), site)
        contents, view = self.contents(tensor), View.of(tensor)
        if self.is_foreign(tensor):
            now = checksum(tensor)
            if contents.checksums.get(view) != now or view not in contents.views:
                contents.checksums[view], contents.views[view] = now, self._data(tensor, contents, site)
            return contents.views[view]
        value = contents.views.get(view)
        if value is None:
            value = contents.views[view] = self._derive(tensor, contents, view, site)
        return value

    def verify(self, tensor: Any, site: Site, always: bool = False) -> None:
        """Before an op uses the tensor: forgets what the trace held there, if something else has written it since."""
        for part in _dense_parts(tensor):
            contents = self.contents(part)
            if contents.is_verified and not always:
                continue
            contents.is_verified = contents.is_weight and not contents.shared and part.nbytes > _LARGE_WEIGHT
            broken = contents.regions and contents.seals.broken(part.untyped_storage(), *View.of(part).span)
            if broken:
                self._replace(contents, contents.overlapping(*broken), None, None)
                origin = ({"what": "data"}, contents.shared) if contents.shared else ({"what": "unseen"}, site)
                contents.views, contents.origin, contents.uninitialized = {}, origin, None

    def note_empty(self, tensor: Any, site: Site) -> None:
        self.contents(tensor).uninitialized = site
        self.seal(tensor)

    def note_freed(self, storage: Any, site: Site) -> None:
        """Sharded models free their gathered weights in place, and later fill the same storage again."""
        if storage in self._storages:
            self._storages[storage] = Contents(uninitialized=site, is_weight=self._storages[storage].is_weight)

    def seal(self, tensor: Any) -> None:
        self.contents(tensor).seals.renew(tensor.untyped_storage(), *View.of(tensor).span)

    def unseal(self, tensor: Any) -> None:
        self.contents(tensor).seals.lift(*View.of(tensor).span)

    def alias(self, tensor: Any, value: Value) -> None:
        """Notes the value of a view that an op has returned."""
        self.contents(tensor).views.setdefault(View.of(tensor), value)

    def write(self, tensor: Any, value: Value, site: Site) -> None:
        if tensor.is_sparse:
            for name, part in zip(("indices", "values"), _dense_parts(tensor), strict=True):
                made = self._trace.add("sparse_part", [value], [type_of(part)], site, {"part": name}, {"aliases": True})
                self.write(part, made[0], site)
            return
        contents, view = self.contents(tensor), View.of(tensor)
        start, end = view.span
        touched = contents.overlapping(start, end)
        if any(view.flipped) or any(region.view.dtype != view.dtype for region in touched):
            self.forget(tensor, None)
            contents.views[view] = value
            return
        if view.is_dense and all(start <= region.start and region.end <= end for region in touched):
            self._replace(contents, touched, view, value)
        else:
            region = self._region_around(tensor, contents, view, site)
            whole = self._assign(region.view, region.value, view, value, site)
            self._replace(contents, [region], region.view, whole)
        contents.views, contents.checksums = {view: value}, {}
        self.seal(tensor)

    def holds(self, tensor: Any, value: Value) -> bool:
        return self.contents(tensor).views.get(View.of(tensor)) is value

    def forget(self, tensor: Any, origin: tuple[Json, Site] | None) -> None:
        """Notes that something which the trace does not hold has written the tensor."""
        contents = self.contents(tensor)
        self._replace(contents, contents.overlapping(*View.of(tensor).span), None, None)
        contents.views, contents.checksums, contents.origin, contents.uninitialized = {}, {}, origin, None
        self.seal(tensor)

    def forget_as(self, tensor: Any, origin: Json, site: Site) -> None:
        for part in _dense_parts(tensor):
            self.forget(part, (origin, site))

    def overwrite(self, tensor: Any, origin: Json, site: Site) -> None:
        """`forget` for an op's result. One that fills only a part of its storage is saved at once, to keep the rest."""
        for part in _dense_parts(tensor):
            if part.untyped_storage().nbytes() <= part.nbytes:
                self.forget(part, (origin, site))
            else:
                self.write(part, self._data(part, Contents(origin=(origin, site)), site), site)

    def share_with_numpy(self, tensor: Any, site: Site) -> None:
        """Must come before PyTorch marks the storage as shared."""
        self.read(tensor, site)
        self.contents(tensor).shared, self.contents(tensor).is_verified = site, False

    def alive(self) -> Iterator[tuple[Value, Any]]:
        """The values that later ops can use, each with its tensor. Views are worked out anew from these."""
        for storage, contents in list(self._storages.items()):
            contents.views, contents.checksums, contents.detached, contents.is_verified = {}, {}, None, False
            # `set_` would grow a storage that has been shrunk unseen.
            contents.regions = [region for region in contents.regions if region.end <= storage.nbytes()]
            yield from ((region.value, tensor_in(storage, region.view)) for region in contents.regions)

    def take_real_values(self) -> None:
        """From here on, all that exists is data that comes from the line that last wrote it."""
        for storage, contents in list(self._storages.items()):
            origin = contents.origin
            if contents.regions:
                value = contents.regions[-1].value
                origin = {"what": "earlier", "op": value.node.drawn_by}, value.node.site
            self._storages[storage] = Contents(origin=origin, is_weight=contents.is_weight)

    def catch_up(self, site: Site) -> None:
        """After ops that were not traced: what those have made or written is data, as rounded as they left it."""
        origin = {"what": "earlier", "untraced": True}
        for storage, contents in list(self._storages.items()):
            if contents.seals.broken(storage, 0, storage.nbytes()) or not (contents.regions or contents.origin):
                self._storages[storage] = Contents(origin=(origin, site), is_weight=contents.is_weight)
        kinds = {torch.Tensor, torch.nn.Parameter}
        tensors = [each for each in gc.get_objects() if type(each) in kinds]
        for tensor in tensors + [each.grad for each in tensors if each.is_leaf and each.grad is not None]:
            if has_memory(tensor) and tensor.untyped_storage() not in self._storages:
                self.contents(tensor).origin = origin, site

    def forget_all(self) -> None:
        self._storages.clear()

    @staticmethod
    def _replace(contents: Contents, old: list[Region], view: View | None, value: Value | None) -> None:
        if old:
            starts = {region.start for region in old}
            contents.regions = [region for region in contents.regions if region.start not in starts]
        if view is not None and value is not None and 0 not in view.size:
            contents.regions.append(Region(*view.span, view, value))

    def _data(self, tensor: Any, contents: Contents, site: Site) -> Value:
        origin, site = contents.origin or ({"what": "data"}, site)
        data = self._backend.save(tensor)
        return self._trace.add("@data", [], [(tuple(tensor.shape), data["dtype"])], site, data=data, origin=origin)[0]

    def _derive(self, tensor: Any, contents: Contents, view: View, site: Site) -> Value:
        touched = contents.overlapping(*view.span)
        if 0 in view.size or any(view.flipped) or any(region.view.dtype != view.dtype for region in touched):
            return self._data(tensor, contents, site)
        if not touched and contents.uninitialized and contents.seals.broken(tensor.untyped_storage(), *view.span):
            contents.origin, contents.uninitialized = ({"what": "unseen"}, contents.uninitialized), None
        if not touched and view.is_dense:
            value = self._data(tensor, contents, site)
            self._replace(contents, [], view, value)
            self.seal(tensor)
            return value
        region = self._region_around(tensor, contents, view, site)
        if region.view == view:
            return region.value
        call = {"strides": list(region.view.stride), "aliases": True}
        part = self._trace.add(
            "part", [region.value], [view.type], site, view.within(region.view), call, traits=["view"]
        )
        part[0].differentiable = region.value.differentiable
        return part[0]

    def _assign(self, whole: View, old: Value, part: View, new: Value, site: Site) -> Value:
        call = {"strides": list(whole.stride)}
        value = self._trace.add("assign", [old, new], [whole.type], site, part.within(whole), call)[0]
        value.differentiable = old.differentiable or new.differentiable
        return value

    def _region_around(self, tensor: Any, contents: Contents, view: View, site: Site) -> Region:
        """One region that holds all of the view, made from several if need be."""
        start, end = view.span
        touched = contents.overlapping(start, end)
        if len(touched) == 1 and touched[0].start <= start and end <= touched[0].end:
            return touched[0]
        start, end = min([start] + [each.start for each in touched]), max([end] + [each.end for each in touched])
        itemsize = view.dtype.itemsize
        flat = View(view.dtype, start // itemsize, ((end - start) // itemsize,), (1,))
        if contents.uninitialized or sum(each.end - each.start for each in touched) == end - start:
            call = {"dtype": str(view.dtype), "strides": [1]}
            value = self._trace.add("full", [], [flat.type], site, {"size": list(flat.size), "value": 0.0}, call)[0]
        else:
            whole = tensor_in(tensor.untyped_storage(), flat)
            value = self._data(whole, contents, site)
            self.seal(whole)
        for region in touched:
            value = self._assign(flat, value, region.view, region.value, site)
        self._replace(contents, touched, flat, value)
        return contents.regions[-1]
