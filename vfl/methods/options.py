"""Each method with its options. Importing this needs no torch.

Each refuses what it cannot work with, and hands over the hooks in this package's module of its kind's name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from parties.errors import InputError, suggest
from vfl.compat.members import ReleasedBuiltInMethod
from vfl.networks.method import Hooks, Method
from vfl.plan.level import Level, levels_where
from vfl.plan.options import Count, Fraction, NonNegative
from vfl.plan.registry import Registry

if TYPE_CHECKING:
    from parties.net import Roster
    from vfl.methods.local.student import StudentConfig
    from vfl.methods.select_features import FeatureSelection
    from vfl.networks.stages import Built, Prepared, Trained
    from vfl.plan.disclosure import Fact
    from vfl.plan.terms import NetworkTerms
    from vfl.runtime.rows import RowSplit
    from vfl.runtime.session import TrainingSession

Widths = tuple[Annotated[int, Field(ge=1, le=4096)], ...]
Share = Annotated[float, Field(ge=0, lt=1)]
Pretext = Literal["neighbours", "reconstruction"]


@dataclass(frozen=True, kw_only=True)
class _BuiltIn(Method, ReleasedBuiltInMethod, ABC):
    reads_features: ClassVar[bool] = True

    @classmethod
    def runs_at(cls, level: Level) -> bool:
        return True

    @abstractmethod
    def hooks(self) -> Hooks: ...

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        if not self.runs_at(terms.level):
            raise InputError(
                f"The method {self.kind} does not run at {terms.level.name}. Remove it, or use level "
                f"{' or '.join(levels_where(self.runs_at))}."
            )
        if terms.align.top_k > 1:
            raise InputError(f"The method {self.kind} needs one-to-one matches. Set top_k = 1, or remove it.")
        if sum(method.kind == self.kind for method in terms.methods) > 1:
            raise InputError(f"methods lists {self.kind} twice. Keep one.")

    def on_prepared(self, stage: Prepared) -> Prepared:
        return self.hooks().on_prepared(stage)

    def on_built(self, stage: Built) -> Built:
        return self.hooks().on_built(stage)

    def on_trained(self, stage: Trained) -> Trained:
        return self.hooks().on_trained(stage)

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        return self.hooks().disclose(terms, roster)

    def _refuse_level_options(self, terms: NetworkTerms, *names: str) -> None:
        for name in sorted(terms.level.exchange_options.keys() & names, reverse=True):
            raise InputError(f"The method {self.kind} does not go with the level's {name}. Remove one.")


@dataclass(frozen=True, kw_only=True)
class OneShot(_BuiltIn):
    """A method in which each passive party trains its bottom without labels, and sends its embeddings once.

    Args:
        epochs: of that local training.
        pretext: what a bottom learns from: see `Pretrain`.
    """

    kind = "one_shot"
    epochs: Count = 5
    pretext: Pretext = "reconstruction"

    @classmethod
    def runs_at(cls, level: Level) -> bool:
        return level.sends_gradients

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        super().check(terms, roster)
        self._refuse_level_options(terms, "schedule", "compression")
        if terms.additive:
            raise InputError(
                'one_shot needs a head to learn from the embeddings. Use SplitVFL (model = "split").'
            )
        later = terms.methods[terms.methods.index(self) :]
        if any(isinstance(other, Pretrain | SelectFeatures) for other in later):
            raise InputError("one_shot settles each bottom. List it after pretrain and select_features.")
        if any(isinstance(other, SemiSupervised) for other in terms.methods):
            raise InputError(
                "semi_supervised needs an exchange at every step, and one_shot has none. Remove one."
            )

    def hooks(self) -> Hooks:
        from vfl.methods.one_shot import OneExchange

        return OneExchange(self.epochs, self.pretext)


@dataclass(frozen=True, kw_only=True)
class SelectSamples(_BuiltIn):
    """A method that trains on a `fraction` of the training rows.

    Args:
        by: draw unusual rows more often ("leverage"), or rare classes ("class"), or all alike ("random").
    """

    kind = "select_samples"
    fraction: Fraction = 0.5
    by: Literal["leverage", "class", "random"] = "leverage"

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        super().check(terms, roster)
        if self.by == "class" and not terms.level.shows_gradients:
            raise InputError(
                f"select_samples by class speaks of the labels, which {terms.level.name} hides. "
                'Set by = "leverage" or "random", or use level P1.'
            )
        if self.by == "class" and any(isinstance(other, Student) for other in terms.methods):
            raise InputError(
                'distill and transfer need the classes in their true frequencies. Select by = "leverage".'
            )
        if self.by == "leverage" and (terms.level.on_shares or terms.masks_embeddings(roster)):
            raise InputError(
                f"select_samples by leverage shows something of each party's rows, which {terms.level.name} "
                'hides here. Set by = "random", or use level P1.'
            )

    def hooks(self) -> Hooks:
        from vfl.methods.select_samples import SampleSelection

        return SampleSelection(self.fraction, self.by)


@dataclass(frozen=True, kw_only=True)
class SelectFeatures(_BuiltIn):
    """A method that drops columns by their information value, which is worked out under Paillier.

    Args:
        significance: keep a column only if noise would score as high with at most this probability.
        threshold: and only if its information value is at least this.
        keep: and only this many columns of each party, the best ones.
        bins: into which each column is cut.
    """

    kind = "select_features"
    significance: Fraction = 0.001
    threshold: NonNegative = 0.0
    keep: Count | None = None
    bins: Annotated[int, Field(ge=2, le=64)] = 10

    def hooks(self) -> FeatureSelection:
        from vfl.methods.select_features import FeatureSelection

        return FeatureSelection(self.significance, self.threshold, self.keep, self.bins)

    def select(self, session: TrainingSession, rows: RowSplit) -> RowSplit:
        return self.hooks().select(session, rows)


@dataclass(frozen=True, kw_only=True)
class SelectComponents(_BuiltIn):
    """A method that, after a warm-up, sends only the components of an embedding that the head needs most.

    Args:
        keep: the share of the components, rounded to a whole number of them and at least one.
        after: the epochs of the warm-up.
    """

    kind = "select_components"
    reads_features = False
    keep: Fraction = 0.375
    after: Count = 1

    @classmethod
    def runs_at(cls, level: Level) -> bool:
        return level.exchanges_plainly

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        super().check(terms, roster)
        self._refuse_level_options(terms, "schedule", "compression")
        if terms.additive:
            raise InputError('select_components needs a head to choose for. Use SplitVFL (model = "split").')
        if terms.early_stopping and self.after > 1:
            raise InputError(
                "early_stopping could keep an epoch before select_components chose. Set after = 1."
            )
        for other in terms.methods:
            if isinstance(other, OneShot | SemiSupervised):
                raise InputError(f"select_components and {other.kind} both change each step. Remove one.")

    def hooks(self) -> Hooks:
        from vfl.methods.select_components import ComponentSelection

        return ComponentSelection(self.keep, self.after)


@dataclass(frozen=True, kw_only=True)
class Pretrain(_BuiltIn):
    """A method that first trains each bottom below its last layer, on all its party's rows and no labels.

    Args:
        hidden: the layers that a party with no bottom of its own gets for this.
        pretext: bring each row near its nearest "neighbours", or make "reconstruction" of it possible.
        frozen: leave those layers as they are from then on.
    """

    kind = "pretrain"
    hidden: Annotated[Widths, Field(min_length=1)] = (64,)
    epochs: Count = 8
    pretext: Pretext = "neighbours"
    frozen: bool = True

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        super().check(terms, roster)
        if not self.frozen and not terms.level.shows_gradients:
            raise InputError(
                f"At {terms.level.name}, pre-trained layers stay frozen. Remove frozen = false, or use level "
                "P1."
            )
        if any(isinstance(other, SelectFeatures) for other in terms.methods[terms.methods.index(self) :]):
            raise InputError(
                "pretrain reads the columns that select_features keeps. List select_features first."
            )

    def hooks(self) -> Hooks:
        from vfl.methods.pretrain import Pretraining

        return Pretraining(self.hidden, self.epochs, self.pretext, self.frozen)


@dataclass(frozen=True, kw_only=True)
class SemiSupervised(_BuiltIn):
    """A method that also trains on rows that lack a label or a partner, by estimating what they lack.

    Args:
        passive_rows: use the passive parties' such rows too. By default at P0 and P1, and never at P2.
    """

    kind = "semi_supervised"
    passive_rows: bool | None = None

    @classmethod
    def runs_at(cls, level: Level) -> bool:
        return level.shows_embeddings

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        super().check(terms, roster)
        self._refuse_level_options(terms, "schedule")
        if self.passive_rows and not terms.level.shows_gradients:
            raise InputError(
                "passive_rows sends each row's gradient in the clear, which P2 hides. Remove it, or use "
                "level P1."
            )

    def hooks(self) -> Hooks:
        from vfl.methods.semi_supervised import SpareRowTraining

        return SpareRowTraining(self.passive_rows)


@dataclass(frozen=True, kw_only=True)
class Student(_BuiltIn):
    """The options of a model that one party runs alone.

    Args:
        hidden: the widths of its hidden layers.
        dropout: the share of its inputs that training blanks.
        unaligned: it also learns from its party's rows that the others lack.
    """

    hidden: Widths = (128,)
    dropout: Share = 0.1
    epochs: Count = 10
    unaligned: bool = True

    def _student(self) -> StudentConfig:
        from vfl.methods.local.student import StudentConfig

        return StudentConfig(self.hidden, self.dropout, self.epochs, self.unaligned)


@dataclass(frozen=True, kw_only=True)
class Distill(Student):
    """A method that teaches a model of the active party's own columns, which serves `--fallback`.

    Args:
        weight: of the joint model's scores in its targets; the labels have the rest.
    """

    kind = "distill"
    weight: Annotated[float, Field(ge=0, le=1)] = 0.5

    def hooks(self) -> Hooks:
        from vfl.methods.distill import Distillation

        return Distillation(self._student(), self.weight)


@dataclass(frozen=True, kw_only=True)
class Transfer(Student):
    """A method that leaves each passive party in `to` with a model of its own columns.

    Methods are agreed terms, so a party gets one only if the active party's own job names it.
    """

    kind = "transfer"
    to: Annotated[tuple[str, ...], Field(min_length=1)]

    def __post_init__(self) -> None:
        if isinstance(self.to, str):
            object.__setattr__(self, "to", (self.to,))
        super().__post_init__()
        object.__setattr__(self, "to", tuple(sorted(set(self.to))))  # their order is no term

    @classmethod
    def runs_at(cls, level: Level) -> bool:
        return level.shows_embeddings

    def check(self, terms: NetworkTerms, roster: Roster) -> None:
        super().check(terms, roster)
        for name in self.to:
            if name not in roster.passives:
                raise InputError(
                    f'transfer names "{name}", no passive party. ' + suggest(name, roster.passives)
                )
        if terms.masks_embeddings(roster):
            raise InputError(
                "transfer needs each party's own embeddings, and P2 shows only their sum here. "
                'Set combine = "concat" in splitVFL, or use level P1.'
            )

    def hooks(self) -> Hooks:
        from vfl.methods.transfer import ModelTransfer

        return ModelTransfer(self._student(), self.to)


METHODS: Registry[Method] = Registry(Method, "method", "vfl.methods")
METHODS.add(OneShot, SelectSamples, SelectFeatures, SelectComponents)
METHODS.add(Pretrain, SemiSupervised, Distill, Transfer)
