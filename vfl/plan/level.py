"""What a security level declares of itself. Other code asks for these capabilities, and never for a name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from vfl.plan.options import Option
from vfl.plan.registry import Registry


@dataclass(frozen=True, kw_only=True)
class Level(Option):
    """A security level: its options as fields, and its capabilities. The built-in ones are in `vfl.levels`.

    A level for networks also has a method `protocol()`, which returns its `LevelProtocol`.
    The defaults here describe a plain exchange of embeddings and gradients.
    """

    @classmethod
    def variants(cls) -> tuple[Self, ...]:
        """One level of this class for each `name` that it can have."""
        return (cls(),)

    @property
    def name(self) -> str:
        return self.kind

    @property
    def tagline(self) -> str:
        """What sets the level apart, in a few words for a report."""
        return ""

    @property
    def on_shares(self) -> bool:
        """Whether training runs on secret shares, and so opens no loss or metric before its end."""
        return False

    @property
    def gradient_receivers(self) -> tuple[str, ...]:
        """The roles that are opened a batch's gradient and no row's. The batch rule binds them."""
        return ()

    @property
    def opens_final_weights(self) -> bool:
        """Whether trained weights are opened to their owners, who saw no gradient before."""
        return False

    @property
    def shows_labels(self) -> bool:
        """Whether the labels and the head are sent to the passive parties."""
        return False

    @property
    def masks_sums(self) -> bool:
        """Whether values that several parties add up travel under pairwise masks."""
        return False

    @property
    def shows_embeddings(self) -> bool:
        """Whether the active party sees each row's embeddings, or their sum."""
        return not self.on_shares

    @property
    def sends_gradients(self) -> bool:
        """Whether the active party sends each row's gradient, in the clear or encrypted."""
        return self.shows_embeddings and not self.shows_labels

    @property
    def encrypts_gradients(self) -> bool:
        """Whether those gradients travel under the active party's Paillier key."""
        return self.sends_gradients and "passive" in self.gradient_receivers

    @property
    def shows_gradients(self) -> bool:
        """Whether a passive party sees each row's gradient, or can work it out."""
        return self.shows_embeddings and not self.encrypts_gradients

    @property
    def exchanges_plainly(self) -> bool:
        """Whether a step is each row's embedding one way and its gradient back, both in the clear."""
        return self.sends_gradients and self.shows_gradients

    @property
    def shares_optimizer(self) -> bool:
        """Whether the weights are stepped on shares, and not by their owners."""
        return self.on_shares and not self.gradient_receivers

    @property
    def tunes_optimizer(self) -> bool:
        """Whether an option of the level changes how the weights are stepped."""
        return False

    @property
    def keeps_weights_shared(self) -> bool:
        """Whether no party ever holds its trained weights."""
        return self.shares_optimizer and not self.opens_final_weights

    @property
    def exchange_options(self) -> dict[str, Option]:
        """The options, by field, that change when or how a step's messages travel."""
        return {}

    @property
    def releases_per_step(self) -> int:
        """How often a passive party that is not the last sends a batch's embeddings."""
        return 1

    @property
    def updates_per_step(self) -> int:
        return 1

    @property
    def for_trials(self) -> "Level":
        """The level of a run that is only measured, such as a fold. It may open less than this one."""
        return self

    @property
    def paillier_bits(self) -> int:
        """The size of any Paillier key that a run at this level makes: its `key_bits`, if it has any."""
        return getattr(self, "key_bits", 2048)


LEVELS: Registry[Level] = Registry(Level, "level", "vfl.levels")


def built_in_levels() -> dict[str, Level]:
    return {level.name: level for kind in LEVELS.built_in for level in kind.variants()}


def levels_where(condition: Callable[[Level], bool]) -> tuple[str, ...]:
    """The names of the built-in levels that meet a condition, for the remedy in an error."""
    return tuple(name for name, level in built_in_levels().items() if condition(level))
