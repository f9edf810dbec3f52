"""The losses that a job can name, and the user's own functions. All are the active party's own terms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from parties.errors import InputError, suggest
from vfl.objectives.metrics import TITLES
from vfl.plan.options import Option, Positive, build

_TAKEN = (*TITLES, "epoch", "loss", "validation_loss", "seconds", "bytes", "rounds", "rows", "segment")


@dataclass(frozen=True, kw_only=True)
class LossOption(Option):
    """A loss as its user asks for it. `vfl.objectives.losses` has the mathematics."""

    sets_metric: ClassVar[bool] = True  # models of other losses, or other options, cannot be compared by it


@dataclass(frozen=True, kw_only=True)
class Focal(LossOption):
    """For classes: rows that are already right count less.

    Args:
        gamma: how much less; 0 is the usual cross-entropy.
        alpha: of two classes or several labels, the weight of a yes. A no has the rest of 1.
    """

    kind, sets_metric = "focal", False

    gamma: Annotated[float, Field(ge=0, le=10)] = 2.0
    alpha: Annotated[float, Field(gt=0, lt=1)] | None = None


@dataclass(frozen=True, kw_only=True)
class Poisson(LossOption):
    """For counts, with an `exposure_column` or without."""

    kind = "poisson"


@dataclass(frozen=True, kw_only=True)
class Tweedie(LossOption):
    """For amounts that are often zero. `power` runs from 1, which is Poisson, to 2, which is gamma."""

    kind = "tweedie"

    power: Annotated[float, Field(ge=1, le=2)] = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < min(self.power - 1, 2 - self.power) < 0.00999:
            raise InputError(
                f"power = {self.power} is too near 1 or 2 to compute with. Give 1, 2, or 1.01 to 1.99."
            )


@dataclass(frozen=True, kw_only=True)
class Huber(LossOption):
    """For numbers with outliers: an error beyond `delta`, in the label's units, counts only in proportion."""

    kind = "huber"

    delta: Positive | None = None


@dataclass(frozen=True, kw_only=True)
class Quantile(LossOption):
    """For the value under which a share `quantile` of the labels lies."""

    kind = "quantile"

    quantile: Annotated[float, Field(ge=0.001, le=0.999)] = 0.5


@dataclass(frozen=True, kw_only=True)
class Cox(LossOption):
    """For the time to an event, with an `event_column`."""

    kind = "cox"


@dataclass(frozen=True, kw_only=True)
class Function(LossOption):
    """The user's own loss or metric. Only its name is stored."""

    kind, sets_metric = "function", False

    name: str

    @classmethod
    def of(cls, given: object, what: str) -> Self:
        """From a function, or from what a folder has kept of one."""
        if isinstance(given, cls):
            return given
        if isinstance(given, Mapping) and given.keys() == {"kind", "name"} and given["kind"] == cls.kind:
            return cls(name=given["name"])
        if not callable(given) or isinstance(given, type):
            raise InputError(
                f"{what} is {given!r}. Give a function, which only Python can: a job names no code."
            )
        made = cls(name=getattr(given, "__name__", type(given).__name__))
        object.__setattr__(made, "_code", given)
        return made

    @property
    def code(self) -> Callable[..., Any] | None:
        return getattr(self, "_code", None)


_KINDS = {each.kind: each for each in (Focal, Poisson, Tweedie, Huber, Quantile, Cox)}


def choose_loss(given: object) -> LossOption | None:
    """From a kind, a table with `kind`, or a function."""
    if given is None or isinstance(given, LossOption):
        return given
    table = dict(given) if isinstance(given, Mapping) else {"kind": given}
    if not isinstance(kind := table.pop("kind", ""), str) or kind == Function.kind:
        return Function.of(given, "loss")
    if (found := _KINDS.get(kind.strip().lower())) is None:
        raise InputError(
            f'There is no loss "{kind}". {suggest(kind, _KINDS)} Leave loss out for the usual one.'
        )
    return build(found, table, f"The loss {found.kind}")


def choose_metrics(given: object) -> dict[str, Function]:
    if not isinstance(given, Mapping | None) or not all(isinstance(name, str) for name in given or ()):
        raise InputError(f'metrics is {given!r}. Give functions by name, as in {{"f1": function}}.')
    for name in (name for name in given or () if name in _TAKEN):
        raise InputError(f'metrics names "{name}", which reports already use. Choose another name.')
    return {name: Function.of(each, f'The metric "{name}"') for name, each in (given or {}).items()}
