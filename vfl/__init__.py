"""Vertical federated learning with real cryptography, in a notebook or across hosts."""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vfl.compat import paths as _released_paths

if TYPE_CHECKING:
    from parties.errors import InputError, PeerError, VflError
    from parties.party import ActiveParty, Dealer, PassiveParty
    from parties.runners import Hosts, Processes, Site, Threads
    from vfl.analysis.profiles import profile
    from vfl.estimators import load
    from vfl.estimators.boost import SecureBoost
    from vfl.estimators.fedavg import FedAvg
    from vfl.estimators.networks import AggVFL, SplitVFL
    from vfl.estimators.pooled import split_table
    from vfl.estimators.scorecard import Scorecard
    from vfl.estimators.search import search
    from vfl.levels import P0, P1, P2, P3, P4
    from vfl.plan.events import StopTraining

__version__ = "0.1.0"

__all__ = [
    "P0",
    "P1",
    "P2",
    "P3",
    "P4",
    "ActiveParty",
    "AggVFL",
    "Dealer",
    "FedAvg",
    "Hosts",
    "InputError",
    "PassiveParty",
    "PeerError",
    "Processes",
    "Scorecard",
    "SecureBoost",
    "Site",
    "SplitVFL",
    "StopTraining",
    "Threads",
    "VflError",
    "load",
    "profile",
    "search",
    "split_table",
]

# Names are imported on first use, so that `vfl --help` answers at once.
_HOMES = {
    "parties.errors": ("InputError", "PeerError", "VflError"),
    "parties.party": ("ActiveParty", "Dealer", "PassiveParty"),
    "parties.runners": ("Hosts", "Processes", "Site", "Threads"),
    "vfl.analysis.profiles": ("profile",),
    "vfl.estimators": ("load",),
    "vfl.estimators.boost": ("SecureBoost",),
    "vfl.estimators.fedavg": ("FedAvg",),
    "vfl.estimators.networks": ("AggVFL", "SplitVFL"),
    "vfl.estimators.pooled": ("split_table",),
    "vfl.estimators.scorecard": ("Scorecard",),
    "vfl.estimators.search": ("search",),
    "vfl.levels": ("P0", "P1", "P2", "P3", "P4"),
    "vfl.plan.events": ("StopTraining",),
}
_PACKAGES = (
    "analysis",
    "audit",
    "bench",
    "compression",
    "defenses",
    "horizontal",
    "levels",
    "methods",
    "sklearn",
)


def _refuse_shadows() -> None:
    """A user's own psi.py, often the population stability index, would be imported in place of ours."""
    for name in ("parties", "psi"):
        spec, ours = importlib.util.find_spec(name), Path(__file__).resolve().parents[1] / name
        found = spec and Path(spec.origin or next(iter(spec.submodule_search_locations or ""), ""))
        if found and found.resolve().parent != ours.resolve():
            raise ImportError(
                f'{found} hides the package "{name}", which vfl needs from {ours}. '
                f"Rename it, as to my_{name}, or start Python in another folder.",
                name=name,
            )


_refuse_shadows()
_released_paths.install()


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    return importlib.import_module("vfl.lazy").submodules(__name__)(name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_PACKAGES])
