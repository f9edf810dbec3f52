"""The points at which a method can act on a network's training. Importing this needs no torch."""

from __future__ import annotations

import difflib
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from vfl.compat.hooks import ReleasedMethod
from vfl.plan.options import Option

if TYPE_CHECKING:
    from parties.net import Roster
    from vfl.networks.stages import Built, Prepared, Trained
    from vfl.plan.disclosure import Fact
    from vfl.plan.terms import NetworkTerms

_HOOKS = ("on_prepared", "on_built", "on_trained", "disclose", "check", "prepare", "wrap", "conclude")


class Hooks:
    """What a method does. Every data holder calls each hook at the same point, so hooks may send messages.

    A hook returns the stage that the run goes on with: the same one, or a `dataclasses.replace` of it.
    """

    def on_prepared(self, stage: Prepared) -> Prepared:
        """Before the modules are built: may replace `data`, `loss`, `encoder`, `bottom` and `head`."""
        return stage

    def on_built(self, stage: Built) -> Built:
        """Before the first step: may replace `role` with a `Wrapper` around it, and add `observers`."""
        return stage

    def on_trained(self, stage: Trained) -> Trained:
        """After the last step: may set `local_model`."""
        return stage

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        """What its own messages, or its changes, show to whom."""
        return []


@dataclass(frozen=True)
class Method(Option, Hooks, ReleasedMethod):
    """A training method: an agreed term, with its options as fields and the hooks that it needs."""

    reads_features: ClassVar[bool] = False  # as arrays, which a party with preprocess=False does not have

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in vars(cls).items():
            if callable(member) and name not in _HOOKS and not name.startswith("_"):
                near = difflib.get_close_matches(name, _HOOKS, 1, 0.0 if name.startswith("on_") else 0.85)
                if near and near[0] not in vars(cls):
                    warnings.warn(
                        f"{cls.__name__}.{name} is no hook, so training will not call it. Did you mean "
                        f"{near[0]}?",
                        stacklevel=2,
                    )

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        """Refuses terms that the method cannot work under."""
