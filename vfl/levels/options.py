"""Each level, with the options that it can honour and what it shows. Importing this needs no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from vfl.compression import CODECS, Codec
from vfl.levels.scheduling import SCHEDULES, Schedule
from vfl.plan.level import LEVELS, Level
from vfl.plan.options import Option
from vfl.plan.registry import Registry

if TYPE_CHECKING:
    from vfl.networks.role import LevelProtocol

KeyBits = Literal[2048, 3072, 4096]


@dataclass(frozen=True, kw_only=True)
class _InTheClear(Level):
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        self._choose("schedule", SCHEDULES)
        super().__post_init__()

    def _choose(self, name: str, registry: Registry[Any]) -> None:
        """A job file spells an option as its kind, or as a table."""
        if (value := getattr(self, name)) is not None:
            object.__setattr__(self, name, registry.choose(value))

    @property
    def exchange_options(self) -> dict[str, Option]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Schedule | Codec)}

    @property
    def releases_per_step(self) -> int:
        return self.schedule.releases_per_step if self.schedule else 1

    @property
    def updates_per_step(self) -> int:
        return self.schedule.updates_per_step if self.schedule else 1


@dataclass(frozen=True, kw_only=True)
class P0(_InTheClear):
    """The level at which labels and the head are public, and only raw features stay at home.

    Args:
        schedule: `FedBCD(...)` or `Asynchronous(...)`, from `vfl.levels`.
    """

    kind = "P0"
    tagline = "Labels and the model's top are shared"
    shows_labels = True

    def protocol(self) -> LevelProtocol:
        from vfl.networks.protocols.p0 import PublicLabels

        return PublicLabels(self.schedule.protocol() if self.schedule else None)


@dataclass(frozen=True, kw_only=True)
class P1(_InTheClear):
    """The level at which embeddings and their gradients are exchanged in the clear.

    Args:
        schedule: `FedBCD(...)` or `Asynchronous(...)`, from `vfl.levels`.
        compression: `Quantize(...)` or `TopK(...)`, from `vfl.compression`.
    """

    kind = "P1"
    tagline = "Plain exchange, row by row"
    compression: Codec | None = None

    def __post_init__(self) -> None:
        self._choose("compression", CODECS)
        super().__post_init__()

    def protocol(self) -> LevelProtocol:
        from vfl.networks.protocols.p1 import PlainExchange

        return PlainExchange(self.schedule.protocol() if self.schedule else None, self.compression)


@dataclass(frozen=True, kw_only=True)
class P2(Level):
    """The level at which a passive party sees only its batch gradient.

    Args:
        key_bits: the size of the Paillier key.
        hide_embeddings: compute on secret shares, so that the active party too sees only its batch gradient.
    """

    kind = "P2"
    masks_sums = True
    key_bits: KeyBits = 2048
    hide_embeddings: bool = False

    @classmethod
    def variants(cls) -> tuple[Self, ...]:
        return cls(), cls(hide_embeddings=True)

    @property
    def name(self) -> str:
        # A subclass that only presets options is still P2, to trees, defences and stored checkpoints.
        kind = P2.kind if type(self).protocol is P2.protocol else self.kind
        return f"{kind}-hidden" if self.hide_embeddings else kind

    @property
    def tagline(self) -> str:
        return "Embeddings are hidden too" if self.hide_embeddings else "Gradients are encrypted"

    @property
    def on_shares(self) -> bool:
        return self.hide_embeddings

    @property
    def gradient_receivers(self) -> tuple[str, ...]:
        return ("passive", "active") if self.hide_embeddings else ("passive",)

    def protocol(self) -> LevelProtocol:
        if self.hide_embeddings:
            from vfl.networks.protocols.shares import HiddenEmbeddings

            return HiddenEmbeddings()
        from vfl.networks.protocols.p2 import EncryptedGradients

        return EncryptedGradients()


@dataclass(frozen=True, kw_only=True)
class _OnShares(Level):
    on_shares = True
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    key_bits: KeyBits = 2048

    @property
    def tunes_optimizer(self) -> bool:
        return self.momentum != _OnShares.momentum

    def protocol(self) -> LevelProtocol:
        from vfl.networks.protocols.shares import SharedWeights

        return SharedWeights(self.momentum)


@dataclass(frozen=True, kw_only=True)
class P3(_OnShares):
    """The level at which training runs on secret shares, and each party is opened its final weights.

    Args:
        momentum: of the SGD that runs on shares. Left as it is, the stock model uses a lower one.
        key_bits: the size of the Paillier key that `select_features` makes. Training makes none.
    """

    kind = "P3"
    tagline = "Secret shares; weights opened at the end"
    opens_final_weights = True

    @property
    def for_trials(self) -> Level:
        return P4(momentum=self.momentum, key_bits=self.key_bits) if type(self) is P3 else self


@dataclass(frozen=True, kw_only=True)
class P4(_OnShares):
    """The level at which training runs on secret shares, and the weights stay shared.

    Args:
        momentum: of the SGD that runs on shares. Left as it is, the stock model uses a lower one.
        key_bits: the size of the Paillier key that `select_features` makes. Training makes none.
    """

    kind = "P4"
    tagline = "Secret shares throughout"


LEVELS.add(P0, P1, P2, P3, P4)
