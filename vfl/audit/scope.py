"""How an audit is run, and which attacks it tries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from parties.errors import InputError, suggest
from parties.runners import Runner
from parties.runners.local import LocalRunner
from vfl.audit.attack import OWN_ATTACKS, Attack, AttackError, Secret
from vfl.audit.attacks.backdoor import Backdoor
from vfl.audit.findings import SIDE_KNOWLEDGE
from vfl.audit.knowledge import Knowledge
from vfl.audit.scoring import COMBINED
from vfl.plan.link import Link

FEWEST_ROWS = 50
MAX_SEEDS = 100
ALL = "all"  # among `attacks`, it stands for the built-in ones

Asked = str | Attack | type[Attack]


@dataclass(frozen=True, kw_only=True)
class Scope:
    """How an audit is run.

    Args:
        knowledge: what attackers know beside their view.
        rows: about how many training rows to attack, in whole batches.
        attacks: those to try: built-in ones by name, and your own as an `Attack`. The default is "all", the
            built-in ones, so `["all", MyAttack()]` adds one to them.
        skip: the names of those to leave out. The backdoor costs a second training.
        seeds: how often to train and attack, each time with other validation rows and other first weights.
            Figures are then means, with 95% intervals.
        link: the link for which time is estimated.
        runner: `Threads()` by default. Only `Processes()` can tell each party's peak memory.
    """

    knowledge: Knowledge = Knowledge()  # noqa: RUF009  (frozen)
    rows: int = 6000
    attacks: Sequence[Asked] | None = None
    skip: Sequence[str] = ()
    link: Link = Link()  # noqa: RUF009
    runner: Runner | None = None
    progress: bool | None = None
    seeds: int = 1

    def check(self, names: Sequence[str]) -> None:
        """`names` are those of the model's built-in attacks."""
        if not isinstance(self.rows, int) or self.rows < FEWEST_ROWS:
            raise InputError(
                f"rows = {self.rows!r} is too few to score an attack on. Give {FEWEST_ROWS} or more."
            )
        if type(self.seeds) is not int or not 1 <= self.seeds <= MAX_SEEDS:
            raise InputError(f"seeds = {self.seeds!r} is no count of runs. Give one from 1 to {MAX_SEEDS}.")
        if self.runner is not None and not isinstance(self.runner, LocalRunner):
            raise InputError(
                "An audit needs every party's data on this machine. Use Threads() or Processes()."
            )
        known = [*names, *(attack.name for attack in self.own(names))]
        for name in _listed(self.skip):
            if _spelt(name) not in map(_spelt, known):
                raise _unknown(name, known)

    def own(self, names: Sequence[str]) -> list[Attack]:
        """The attacks that are asked for beside the built-in ones, which have these `names`."""
        taken, found = {_spelt(name) for name in (*names, ALL)}, list[Attack]()
        for asked in _listed(self.attacks):
            if not (isinstance(asked, str) and _spelt(asked) in taken):
                attack = _attack(asked, names)
                if not (_is_built_in(attack) and attack.name in names):
                    _check_own(attack, {*taken, SIDE_KNOWLEDGE, COMBINED.name})
                    taken.add(_spelt(attack.name))
                    found.append(attack)
        return found

    def wanted(self, name: str) -> bool:
        asked = {_spelt(each) for each in _listed(ALL if self.attacks is None else self.attacks)}
        return bool(asked & {ALL, _spelt(name)}) and not self.skips(name)

    def skips(self, name: str) -> bool:
        return _spelt(name) in map(_spelt, _listed(self.skip))


def _listed(given: Asked | Sequence[Asked] | None) -> list[Asked]:
    return [] if given is None else [given] if isinstance(given, str | Attack | type) else list(given)


def _spelt(asked: Asked) -> str:
    """On a command line, hyphens stand for spaces."""
    return str(getattr(asked, "name", asked)).casefold().replace("-", " ").replace("_", " ")


def _unknown(name: Asked, known: Sequence[str]) -> InputError:
    return InputError(f'There is no attack "{name}" on this model. {suggest(str(name), known)}')


def _attack(asked: Asked, names: Sequence[str]) -> Attack:
    if isinstance(asked, str):
        if not (found := OWN_ATTACKS.find(asked) or OWN_ATTACKS.find(_spelt(asked))):
            raise _unknown(asked, names)
        asked = found
    attack = asked() if isinstance(asked, type) and issubclass(asked, Attack) else asked
    if not isinstance(attack, Attack):
        raise InputError(f"{asked!r} is no attack. Give a name, or a subclass of vfl.audit.Attack.")
    return attack


def _is_built_in(attack: Attack) -> bool:
    return type(attack).__module__.startswith("vfl.audit.attacks.")


def _check_own(attack: Attack, taken: set[str]) -> None:
    name, kind = attack.name, type(attack)
    if not (isinstance(name, str) and name.strip()) or _spelt(name) in taken:
        raise AttackError(f"The attack {kind.__name__} cannot be called {name!r}. Give it a name of its own.")
    if _is_built_in(attack) and name == kind.name:
        raise _unknown(name, sorted(taken - {ALL, SIDE_KNOWLEDGE, COMBINED.name}))
    if attack.secret not in get_args(Secret):
        secrets = suggest(str(attack.secret), get_args(Secret))
        raise AttackError(f'The attack "{name}" is after {attack.secret!r}, which is no secret. {secrets}')
    if (attack.secret == "integrity") != isinstance(attack, Backdoor):
        raise AttackError(f'The attack "{name}": only a vfl.audit.Backdoor has the secret "integrity".')
    if attack.rows != "training" and (attack.rows, attack.secret) != ("validation", "features"):
        raise AttackError(f'The attack "{name}": rows is "training", or for features also "validation".')
    if kind.guess is Attack.guess and attack.secret != "integrity":
        raise AttackError(f'The attack "{name}" makes no guess. Give its class guess(self, view, known).')
