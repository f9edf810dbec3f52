"""The active party's noise, in the fixed point of a gradient that it opens."""

from fractions import Fraction

import numpy as np

from parties.crypto.packing import Integers
from parties.crypto.randomness import Stream
from vfl.defenses.chain import DefenseChain
from vfl.networks.protocols.p2.layout import Floats, Layout, PackedGradient

_DITHER_BELOW = 40  # bits under the largest value of the noise


def packed_noise(defense_chain: DefenseChain, layout: Layout) -> Integers | int:
    """What to add to the opened plaintexts: one draw for all of a bottom's trained weights."""
    sizes = [block.shape[0] * block.shape[1] for block in layout.blocks]
    noise = defense_chain.opening_noise(
        layout.blocks[0].shape if len(sizes) == 1 else (sum(sizes),), layout.rows
    )
    if noise is None:
        return 0
    pairs = zip(layout.blocks, np.split(noise.ravel(), np.cumsum(sizes)[:-1]), strict=True)
    return layout.pack([_fixed(values, block, layout.rows) for block, values in pairs])


def _fixed(noise: Floats, block: PackedGradient, rows: int) -> Integers:
    """A float ends long before a slot does. Dither covers the bits below it, or they would stay exact."""
    values = [round(Fraction(value) * (rows << block.fraction)) for value in noise.tolist()]
    stream, dither = Stream(), max(map(abs, values)) >> _DITHER_BELOW
    limit = (1 << (block.inner.bits - 2)) - 1
    values = [max(-limit, min(limit, value + stream.below(2 * dither + 1) - dither)) for value in values]
    return np.array(values, dtype=object).reshape(block.shape)
