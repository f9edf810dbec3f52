"""Where a party's layers run, and how often: on its device, and a frozen encoder at P2 only once."""

from typing import Any

import torch
from torch import Tensor, nn

from parties.data.read.inputs import Inputs
from parties.errors import InputError
from vfl.networks.modules.feeding import Encodings, Features, read, through
from vfl.networks.modules.layers import split_frozen
from vfl.networks.modules.model import Model
from vfl.plan.level import Level
from vfl.runtime.session import TrainingSession


def device_of(given: Any, party: str) -> torch.device:
    try:
        torch.zeros(1, device=given).cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise InputError(
            f'"{party}" cannot use device = {given!r}: {reason}. Install a torch that is built for it, or '
            "remove device."
        ) from None
    return torch.device(given)


def place(model: Model, given: Any, party: str, level: Level, is_active: bool) -> None:
    """Layers that train under encryption or on shares run on the CPU, as does the public head of P0."""
    is_secret = level.on_shares or (level.encrypts_gradients and not is_active)
    model.pads_encodings = is_secret  # such layers train on whole batches, and must score as they trained
    encoder, above = split_frozen(model.bottom)
    for layer, may_move in (
        (encoder, True),
        *((layer, not is_secret) for layer in above),
        (model.head, not (is_secret or level.shows_labels)),
    ):
        if not may_move or given is not None:  # else it stays where its owner put it
            layer.to(device_of(given, party) if may_move else "cpu")


def keep_encodings(model: Model, session: TrainingSession, sample: Features) -> None:
    """Shares keep their inputs by themselves. At P2, a row that changed would give new equations."""
    level, bottom = session.spec.terms.level, session.spec.party.bottom
    if level.on_shares or not level.encrypts_gradients:
        return
    is_costly = isinstance(bottom, nn.Module) and any(True for _ in split_frozen(bottom)[0].parameters())
    if is_costly or (isinstance(sample, Inputs) and not session.net.is_active):
        encoder = split_frozen(model.bottom)[0]
        with torch.no_grad():
            encoded = through(encoder, read(sample))
        is_floats = isinstance(encoded, Tensor) and encoded.is_floating_point()
        if is_floats and (encoded.ndim == 2 or not session.net.is_active):
            model.encodings = Encodings(encoder, session.spec.folder)
