"""The base of every attack, built in or your own, and the one way in which an attack is run."""

import inspect
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal

import numpy as np

from parties.errors import InputError
from vfl.audit.knowledge import Guess, Known
from vfl.plan.registry import Registry

Secret = Literal["labels", "features", "embeddings", "integrity", "members"]


class AttackError(InputError):
    """The fault is an attack's, and not the job's or the level's."""


class Attack:
    """One party's attempt on another's secret. Subclass it, override `guess`, and pass `attacks=[...]`.

    The attributes below can be set on the class, and the first three also as arguments.

    Attributes:
        name: in tables, and for `skip`. By default it is the class's name.
        secret: "labels", which each passive party attacks; "features", which the active party and each
            passive one attack in the other; or "embeddings", which the active party attacks. For
            "integrity", subclass `Backdoor`.
        description: one sentence for a reader who knows no machine learning; by default, the first
            paragraph of the class's docstring.
        rows: "training"; or "validation", for an attack on features through `view.predictions`.
    """

    name: str = ""
    secret: Secret = "labels"
    description: str = ""
    rows: Literal["training", "validation"] = "training"

    def __init__(
        self, name: str | None = None, secret: Secret | None = None, description: str | None = None
    ) -> None:
        self.name, self.secret = name or self.name, secret or self.secret
        self.description = description or self.description

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "description" not in vars(cls) and cls.__doc__:
            cls.description = " ".join(inspect.cleandoc(cls.__doc__).partition("\n\n")[0].split())

    def guess(self, view: Any, known: Known) -> Any:
        """An array or a tensor with a row for each attacked row, and NaN where the attack has no answer.

        For labels it has `known.columns` columns, and for features any number. Sign, scale and the order of
        columns are free. Of a list of such guesses the best counts. None means that the view gives the
        attack no input, and it is then reported as not tried.

        Args:
            view: all that the attacker holds: a `PartyView`, which for a network is an `AttackerView`.
            known: the secret of the few rows that the attacker is granted. They are never scored.
        """
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attack) and vars(heading(self)) == vars(heading(other))

    def __hash__(self) -> int:
        return hash((self.name, self.secret))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.secret!r})"


# Built-in attacks belong to a kind of model (`vfl.audit.family`), so this finds only a user's.
OWN_ATTACKS: Registry[Attack] = Registry(Attack, "attack", "vfl.attacks", key="name")


def heading(attack: Attack) -> Attack:
    """What a finding keeps of an attack: none of its state."""
    return Attack(attack.name, attack.secret, attack.description)


def on(secret: Secret, attacks: Iterable[Attack]) -> list[Attack]:
    return [attack for attack in attacks if attack.secret == secret]


def guesses_of(
    attack: Attack, view: Any, known: Known, rows: int, columns: Collection[int] | None = None
) -> list[Guess]:
    """Runs an attack, and checks that each guess has `rows` rows and one of these numbers of `columns`."""
    who = f'The attack "{attack.name}", by "{view.name}",'
    try:
        given = attack.guess(view, known)
        given = list(given) if isinstance(given, Iterator) else given
    except InputError as error:
        raise AttackError(f"{who} failed: {error}") from error
    except Exception as error:
        error.add_note(f"{who} failed. Where the view gives it no input, it should return None.")
        raise
    if given is None:
        return []
    is_several = isinstance(given, list | tuple) and not any(map(np.isscalar, given))
    guesses = [_checked(who, each, rows, columns) for each in (given if is_several else [given])]
    # To have read no single row is a result. To have guessed no label or feature is none.
    return [guess for guess in guesses if attack.secret == "embeddings" or np.isfinite(guess).any()]


def _checked(who: str, given: Any, rows: int, columns: Collection[int] | None) -> Guess:
    guess = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given)
    if guess.dtype.kind not in "biuf":
        raise AttackError(f"{who} returned {type(given).__name__} of {guess.dtype}. Return numbers, or None.")
    if not guess.ndim or len(guess) != rows:
        raise AttackError(
            f"{who} returned the shape {guess.shape}, and {rows:,} rows are attacked. Give a row for each, "
            "with NaN where there is no answer."
        )
    guess = guess.reshape(rows, int(np.prod(guess.shape[1:])))
    if columns is not None and guess.shape[1] not in columns:
        raise AttackError(
            f"{who} returned {guess.shape[1]} column(s). Give {' or '.join(map(str, sorted(set(columns))))}. "
            "Labels take one for each class, but a single one for two classes or a number."
        )
    return guess if guess.dtype.kind == "f" else guess.astype(np.float64)
