"""The two sides of a training step at P2."""

import math

from torch import Tensor, nn

from parties.crypto.packing import Slots
from parties.crypto.paillier import Ciphertexts, PrivateKey, Reserve
from parties.errors import InputError
from parties.net.encrypted import recv_key
from vfl.networks.modules.layers import split_frozen, trained
from vfl.networks.modules.model import check_finite
from vfl.networks.protocols.p2 import gradient, tape
from vfl.networks.protocols.p2.backward import Backward
from vfl.networks.protocols.p2.layout import Format, Layout
from vfl.networks.protocols.p2.noise import packed_noise
from vfl.networks.protocols.visible import VisibleRole
from vfl.networks.role import Batch, LevelContext
from vfl.plan.batches import Plan
from vfl.plan.events import Notice


class _Role(VisibleRole):
    """A role at P2. It keeps a step's randomness in reserve, which its workers make while it waits."""

    reserve: Reserve

    def __init__(self, context: LevelContext, key_bits: int) -> None:
        super().__init__(context)
        self._capacity = key_bits - 1
        self._reported: set[Format] = set()

    def finish(self) -> None:
        self.reserve.close()

    def layout(self, party: str, rows: int) -> Layout:
        return Layout(
            party, self.context.shapes.bottoms[party], rows, self._capacity, self.context.loss.gradient_bits
        )

    def clipped(self, form: Format) -> None:
        if form not in self._reported:
            self._reported.add(form)
            text = f"P2 clipped {form.what} to ±{1 << form.whole:,}, which bends the gradient. {form.remedy}"
            self.net.notify(Notice(text))


class Active(_Role):
    def __init__(self, context: LevelContext, plan: Plan, key_bits: int) -> None:
        super().__init__(context, key_bits)
        layouts = [self.layout(peer.peer, plan.largest_batch) for peer in self.net.passives]
        if not context.terms.allow_small_batches:
            _refuse_dropout(context)
        self.key = PrivateKey.generate(key_bits)
        self.net.broadcast(gradient.KEY, self.key.public)
        ahead = sum(math.prod(layout.delta_shape) for layout in layouts if layout.blocks)
        self.reserve = Reserve(self.key, context.workers, ahead)

    def step(self, batch: Batch) -> float:
        loss, deltas = self.backward_head(batch)
        encrypted: dict[tuple[int, Slots], Ciphertexts] = {}  # parties with one δ get the same ciphertexts
        waiting = []
        for peer, delta in zip(self.net.passives, deltas, strict=True):
            layout = self.layout(peer.peer, len(delta))
            if layout.blocks:  # a wholly frozen bottom has no gradient
                same = (id(delta), layout.delta)
                if same not in encrypted:
                    encrypted[same] = self._encrypt(delta, layout)
                gradient.active_sends(peer, encrypted[same])
                waiting.append((peer, layout))
        self.model.step(batch.progress)
        for peer, layout in waiting:
            noise = packed_noise(self.context.defense_chain, layout)
            gradient.active_opens(peer, self.key, layout, noise, self.context.workers)
        return loss

    def _encrypt(self, delta: Tensor, layout: Layout) -> Ciphertexts:
        check_finite(delta, "the gradient")
        # The gradient of a row's own loss, whose size does not depend on the batch's.
        each = delta.detach().double().numpy() * len(delta)
        return self.reserve.encrypt(layout.delta.pack(layout.gradient.encode(each, self.clipped)))


class Passive(_Role):
    def __init__(self, context: LevelContext, plan: Plan, key_bits: int) -> None:
        super().__init__(context, key_bits)
        ahead = self.layout(self.net.name, plan.largest_batch).opened
        self.key = recv_key(self.net.active, gradient.KEY, key_bits)
        self.reserve = Reserve(self.key, context.workers, ahead)

    def step(self, batch: Batch) -> None:
        layers = split_frozen(self.model.bottom)[1]
        with tape.recording(layers) as calls:
            h = self.forward.send(batch.x)
        if layers:
            layout = self.layout(self.net.name, len(h))
            backward = Backward(calls, layout, self.context.workers, self.clipped)
            self.backward_bottom(batch, h, None)
            gradients = gradient.passive(self.net.active, self.key, layout, backward, self.reserve)
            owners = [layer for layer in reversed(layers) if isinstance(layer, nn.Linear) and trained(layer)]
            for layer, values in zip(owners, gradients, strict=True):
                tape.add_gradient(layer, values)
        self.model.step(batch.progress)


def _refuse_dropout(context: LevelContext) -> None:
    """Fresh masks are fresh equations in the same rows, which no batch size makes up for."""
    for name in context.net.roster.passives:
        if any(layer.kind == "Dropout" for layer in context.shapes.bottoms[name].layers):
            raise InputError(
                f'The bottom of "{name}" has dropout, so at P2 every step would give it new equations in the '
                "labels. Remove the dropout, or accept the risk with allow_small_batches = true."
            )
