"""Tensors as a few numbers. Written once for NumPy's arrays and PyTorch's tensors, so that all adapters agree."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .trace import Json, plain

# A projection has this many values. It is a prime, so that no axis of a tensor lines up with it.
_COLUMNS = 61
# Of an output: the most rows that are told apart, and the most elements that are given one by one.
_MOST_ROWS = 2**16
_MOST_ELEMENTS = 2**13
# Scores below this are masks, whose own size depends on the format.
MASKED = -1e8


class Format(NamedTuple):
    ulp: float
    smallest_normal: float
    largest: float


_F32, _F64 = Format(2**-23, 2**-126, 3.4e38), Format(2**-52, 2**-1022, 1.7e308)
FORMATS = {
    "float64": _F64,
    "complex128": _F64,
    "float32": _F32,
    "complex64": _F32,
    "bfloat16": Format(2**-7, 2**-126, 3.38e38),
    "float16": Format(2**-10, 2**-14, 65504),
    "float8_e4m3fn": Format(2**-3, 2**-6, 448),
    "float8_e5m2": Format(2**-2, 2**-14, 57344),
}


class Arrays:
    """`module` is NumPy or PyTorch. `flatten` makes a tensor one of its flat f64 arrays, and `product` is its `@`."""

    def __init__(self, module: Any, flatten: Callable[[Any], Any], product: Callable[[Any, Any], Any]) -> None:
        self._module = module
        self._flatten = flatten
        self._product = product
        self._cosines: dict[int, Any] = {}

    def _squares(self, flat: Any) -> float:
        return float(self._product(flat, flat))

    def _root_mean_square(self, flat: Any) -> float:
        return math.sqrt(self._squares(flat) / max(len(flat), 1))

    def _weights(self, count: int) -> Any:
        if count not in self._cosines:
            index = self._module.arange(count, dtype=self._module.float64)
            self._cosines[count] = (
                self._module.cos(index * index % 10007 * 1.7 + index * 0.7 + 0.5) * (2 / count) ** 0.5
            )
        return self._cosines[count]

    def _project(self, flat: Any) -> Any:
        """Linear, and scaled so that the root mean square of a difference stays about what it was."""
        rows, rest = divmod(len(flat), _COLUMNS)
        weights = self._weights(rows + 1)
        projection = self._product(weights[:rows], flat[: rows * _COLUMNS].reshape(rows, _COLUMNS))
        projection[:rest] += weights[rows] * flat[rows * _COLUMNS :]
        return projection

    def sketch(self, tensor: Any) -> Json:
        """The "sum", the sum of "squares", and as "values" either all elements or a projection of them."""
        flat = self._flatten(tensor)
        values = flat if len(flat) <= _COLUMNS else self._project(flat)
        return {
            "shape": list(tensor.shape),
            "sum": plain(float(flat.sum())),
            "squares": plain(self._squares(flat)),
            "values": [plain(value) for value in values.tolist()],
        }

    def rows(self, tensor: Any, is_float: bool) -> Json:
        """A sketch, with the sum, the sum of squares and two projections of each row, and all elements if few."""
        module, flat, found = self._module, self._flatten(tensor), self.sketch(tensor)
        flat = module.nan_to_num(flat, nan=1e30, posinf=1e30, neginf=-1e30).clip(-1e30, 1e30)
        width = tensor.shape[-1] if len(tensor.shape) and tensor.shape[-1] else 1
        if len(flat) <= _MOST_ELEMENTS:
            found["elements"] = flat.tolist()
        if is_float:
            table, weights = flat.reshape(-1, width)[:_MOST_ROWS], self._weights(2 * width)
            sums = [table.sum(1), (table * table).sum(1), self._product(weights[:width], table.T)]
            found["rows"] = module.stack([*sums, self._product(weights[width:], table.T)], 1).tolist()
        return found

    def select(self, tensor: Any, spans: list[int]) -> Any:
        """Joins runs of elements, each given by its start and its length."""
        flat = self._flatten(tensor)
        return self._module.concatenate([flat[a : a + n] for a, n in zip(spans[::2], spans[1::2], strict=True)])

    def laid_out(
        self, array: Any, split: list[int], order: list[int], size: list[int], roll: Sequence[int] = ()
    ) -> Any:
        """`roll` is a step and an axis. The result shares no memory with the array."""
        module, array = self._module, array.reshape(split)
        rolled = module.roll(array, *roll) if roll else array
        return module.concatenate([module.moveaxis(rolled, order, sorted(order)).reshape(-1)]).reshape(size)

    def summary(self, tensor: Any) -> list[float]:
        """The sum, the sum of squares and one projection, all finite; then whether it is finite, and has a NaN."""
        module, flat = self._module, self._flatten(tensor)
        squares = self._squares(flat)
        finite = [1.0, 0.0] if math.isfinite(squares) else [0.0, float(module.isnan(flat).any())]
        # A mask's -1e9 or -inf would drown all other elements.
        if not squares <= 1e8 * len(flat):
            flat = module.arcsinh(module.nan_to_num(flat.clip(-1e30, 1e30), nan=1e20))
            squares = self._squares(flat)
        return [float(flat.sum()), squares, float(self._product(self._project(flat), self._weights(_COLUMNS))), *finite]

    def is_whole(self, tensor: Any) -> bool:
        flat = self._flatten(tensor)
        return bool((flat == flat.round()).all())

    def size(self, tensor: Any) -> float:
        """The root mean square of what is finite."""
        flat = self._flatten(tensor)
        size = self._root_mean_square(flat)
        if math.isfinite(size):
            return size
        return min(self._root_mean_square(self._module.nan_to_num(flat, nan=0, posinf=0, neginf=0)), 1e300)

    def distance(self, real: Any, exact: Any, largest: float = math.inf) -> float:
        """Equal infinities, NaNs in the same places, and overflow of a format that ends at `largest` count as equal."""
        module, one, other = self._module, self._flatten(real), self._flatten(exact)
        if math.isfinite(distance := self._root_mean_square(one - other)):
            return distance
        overflowed = module.isinf(one) & (abs(other) > largest / 2)
        equal = (one == other) | (module.isnan(one) & module.isnan(other)) | overflowed
        distance = self._root_mean_square(module.where(equal, 0.0, one - other))
        return distance if math.isfinite(distance) else 1e300

    def damage(self, rounded: Any, exact: Any) -> Json:
        """How far rounding has moved a tensor, and in what way."""
        module, one, other = self._module, self._flatten(rounded), self._flatten(exact)
        if len(one) != len(other):
            return {"error": 1e300, "size": self.size(exact)}
        found = {"error": self.distance(rounded, exact), "size": self.size(exact)}
        if found["error"] > 0:
            found["flushed"] = int(((one == 0) & (other != 0)).sum()) / max(int((other != 0).sum()), 1)
            found["overflowed"] = int((module.isfinite(other) & ~module.isfinite(one)).sum()) / len(one)
            if self.is_whole(exact) and (moved := module.isfinite(other) & (one != other)).any():
                found["least_merged"] = float(abs(other[moved]).min())
        return found

    def progress(self, before: Any, real: Any, exact: Any) -> Json:
        """The sums that hold a real change against the exact one."""
        start = self._flatten(before)
        made, meant = self._flatten(real) - start, self._flatten(exact) - start
        return {
            "along": plain(float(self._product(made, meant))),
            "meant": plain(self._squares(meant)),
            "made": plain(self._squares(made)),
            "start": plain(self._squares(start)),
            "moving": int((meant != 0).sum()),
            "stuck": int(((made == 0) & (meant != 0)).sum()),
        }
