"""Each level with the options that it can honour. Importing this needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from vfl.compression import CODECS, Codec
from vfl.levels.schedules import SCHEDULES, Schedule
from vfl.plan.options import Option, choose
from vfl.plan.terms import Level

KeyBits = Literal[2048, 3072, 4096]


@dataclass(frozen=True, kw_only=True)
class _InTheClear(Level):
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        self._choose("schedule", SCHEDULES)
        super().__post_init__()

    def _choose(self, name: str, registry: Mapping[str, type[Option]]) -> None:
        """A job file spells an option as its kind, or as a table."""
        if (value := getattr(self, name)) is not None:
            object.__setattr__(self, name, choose(registry, value, name))


@dataclass(frozen=True, kw_only=True)
class P0(_InTheClear):
    """Labels and the head are public. Only raw features stay at home."""

    kind = "P0"


@dataclass(frozen=True, kw_only=True)
class P1(_InTheClear):
    """Embeddings and their gradients are exchanged in the clear.

    Args:
        schedule: `FedBCD(...)` or `Asynchronous(...)`, from `vfl.levels`.
        compression: `Quantize(...)` or `TopK(...)`, from `vfl.compression`.
    """

    kind = "P1"
    compression: Codec | None = None

    def __post_init__(self) -> None:
        self._choose("compression", CODECS)
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class P2(Level):
    """A passive party sees only its batch gradient. With `hide_embeddings`, so does the active party."""

    kind = "P2"
    key_bits: KeyBits = 2048
    hide_embeddings: bool = False

    @property
    def name(self) -> str:
        return "P2-hidden" if self.hide_embeddings else "P2"

    @property
    def on_shares(self) -> bool:
        return self.hide_embeddings

    @property
    def gradient_receivers(self) -> tuple[str, ...]:
        return ("passive", "active") if self.hide_embeddings else ("passive",)


@dataclass(frozen=True, kw_only=True)
class _OnShares(Level):
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    key_bits: KeyBits = 2048  # used only where there is no dealer

    @property
    def on_shares(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class P3(_OnShares):
    """Training runs on secret shares. Each party's final weights are opened to it."""

    kind = "P3"

    @property
    def opens_final_weights(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class P4(_OnShares):
    """Training runs on secret shares, and the weights stay shared."""

    kind = "P4"


LEVELS: dict[str, type[Level]] = {level.kind: level for level in (P0, P1, P2, P3, P4)}
