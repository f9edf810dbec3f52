"""Fixed point at P2: scales, bounds and slots.

All follow from the key size, the batch size and the bottom's shapes, which both parties know. None depends
on an observed value, so none says anything about one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from parties.crypto.packing import Integers, Slots
from parties.errors import InputError
from vfl.objectives.losses import Loss
from vfl.plan.shapes import LayerShapes

Floats = NDArray[np.float64]
Fixed = NDArray[np.int64]


@dataclass(frozen=True)
class Format:
    """Multiples of 2^-fraction, no larger in size than 2^whole."""

    what: str
    whole: int
    fraction: int
    remedy: str

    @property
    def bits(self) -> int:
        return self.whole + self.fraction

    def encode(self, values: Floats, clipped: Callable[["Format"], None]) -> Fixed:
        """Rounds and clips, so that no slot can overflow. Calls `clipped` if that bites."""
        scaled, limit = np.rint(values * 2.0**self.fraction), 1 << self.bits
        if np.abs(scaled).max(initial=0) > limit:
            clipped(self)
        return np.clip(scaled, -limit, limit).astype(np.int64)


ROW_GRADIENT = Format(
    "a row's gradient", Loss.gradient_bits, 24, "Lower learning_rate, or look for extreme labels or weights."
)
INPUT = Format("an input of a trained layer", 20, 16, "Scale the features, or the frozen encoder's output.")
WEIGHT = Format("a weight of the bottom", 10, 20, "Lower learning_rate, or raise weight_decay.")
SLOPE = Format("an activation's slope", 8, 16, "Use a gentler activation, or less dropout.")
GATE = Format("an activation's slope", 0, 0, SLOPE.remedy)  # exactly 0 or 1, so it costs no bits


def slope_format(kind: str) -> Format:
    return GATE if kind in ("ReLU", "ReLU6", "Hardtanh") else SLOPE


@dataclass(frozen=True)
class PackedGradient:
    """One trained layer's gradient, summed over the batch: a row for each input, and one for the bias."""

    shape: tuple[int, int]
    fraction: int
    inner: Slots  # how a row lies in ciphertexts as it is computed
    outer: Slots  # how those are packed for decryption

    @property
    def computed(self) -> int:
        return self.shape[0] * self.inner.plaintexts(self.shape[1])

    @property
    def opened(self) -> int:
        return self.outer.plaintexts(self.computed)


class Layout:
    """How one passive party's δ and gradients lie in plaintexts, for a batch of `rows`."""

    def __init__(
        self,
        party: str,
        bottom: LayerShapes,
        rows: int,
        capacity: int,
        gradient_bits: int = Loss.gradient_bits,
    ) -> None:
        self.gradient = replace(ROW_GRADIENT, whole=gradient_bits)
        self.rows = rows
        self.outputs = bottom.outputs
        self.blocks: list[PackedGradient] = []  # from the top layer down
        bits, fraction = self.gradient.bits, self.gradient.fraction
        for layer in reversed(bottom.layers):
            if layer.kind == "Linear" and layer.weights:
                slot = bits + INPUT.bits + rows.bit_length() + 2  # a bit for the sign, and one for noise
                if slot > capacity:
                    raise InputError(
                        f'The bottom of "{party}" is too deep for P2: its gradient needs over {capacity} '
                        "bits. Freeze its lower layers, raise key_bits, or use P1 or P3."
                    )
                # Paillier scales all slots alike, so δ can be packed only where no layer mixes its entries.
                inner = Slots.fit(capacity, slot, layer.outputs if bottom.is_linear else 1)
                shape = (layer.weights // layer.outputs, layer.outputs)
                outer = Slots.fit(capacity, inner.width, shape[0] * inner.plaintexts(shape[1]))
                self.blocks.append(PackedGradient(shape, fraction + INPUT.fraction, inner, outer))
            factor = WEIGHT if layer.kind == "Linear" else slope_format(layer.kind)
            bits += factor.bits + (layer.outputs.bit_length() if layer.kind == "Linear" else 0)
            fraction += factor.fraction
        self.delta = self.blocks[0].inner if bottom.is_linear else Slots(self.gradient.bits + 2, 1)

    @property
    def delta_shape(self) -> tuple[int, int]:
        return self.rows, self.delta.plaintexts(self.outputs)

    @property
    def opened(self) -> int:
        """The ciphertexts that the active party decrypts in a step."""
        return sum(block.opened for block in self.blocks)

    def pack(self, sums: Sequence[Integers]) -> Integers:
        pairs = zip(self.blocks, sums, strict=True)
        return np.concatenate([block.outer.pack(block.inner.pack(values).ravel()) for block, values in pairs])

    def unpack(self, plaintexts: Integers) -> list[Floats]:
        """Each block's gradient of the mean loss. ValueError if a plaintext lies outside its slots."""
        gradients, start = [], 0
        for block in self.blocks:
            packed = block.outer.unpack(plaintexts[start : start + block.opened], block.computed)
            sums = block.inner.unpack(packed.reshape(block.shape[0], -1), block.shape[1])
            gradients.append((sums / (self.rows << block.fraction)).astype(np.float64))
            start += block.opened
        return gradients
