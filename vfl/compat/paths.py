"""Released modules that have moved. Importing one gives a module that finds its names in their new homes."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each released module under vfl, the modules, or objects in them, that now hold its names.
_HOMES = {
    "bench.levels": "analysis.levels",
    "bench.value": "analysis.valuation",
    "defenses.guard": "defenses.chain",
    "levels.embeddings": "networks.protocols.embeddings",
    "levels.p0": "compat.levels:P0 networks.protocols.p0",
    "levels.p1": "compat.levels:P1 networks.protocols.p1",
    "levels.p2": "compat.levels:P2",
    "levels.p2.backward": "networks.protocols.p2.backward",
    "levels.p2.gradient": "networks.protocols.p2.gradient",
    "levels.p2.layout": "networks.protocols.p2.layout",
    "levels.p2.noise": "networks.protocols.p2.noise",
    "levels.p2.roles": "networks.protocols.p2.roles",
    "levels.p2.tape": "networks.protocols.p2.tape",
    "levels.protocols": "compat.levels networks.role",
    "levels.role": "compat.interfaces networks.role",
    "levels.schedules": "levels.scheduling",
    "levels.schedules.turns": "networks.protocols.turns",
    "levels.shares": "compat.levels:SHARES",
    "levels.visible": "compat.levels:P1 networks.protocols.visible",
    "levels.wrapper": "networks.wrapper",
    "mpc.session": "mpc.arithmetic",
    "nn": "",
    "nn.adam": "networks.modules.adam",
    "nn.building": "networks.modules.building",
    "nn.generator": "networks.modules.generator",
    "nn.layers": "networks.modules.layers",
    "nn.model": "networks.modules.model",
    "nn.objective": "compat.objective",
    "plan.outline": "plan.shapes",
    "store.folder": "store.folders",
    "training": "",
    "training.family": "compat.interfaces compat.families runtime.family runtime.session",
    "training.loop": "compat.hooks compat.hooks:LOOP",
    "training.meeting": "runtime.party",
    "training.method": "networks.method",
    "training.metrics": "objectives.metrics",
    "training.networks": "compat.families:NETWORKS networks.family",
    "training.referee": "runtime.loop",
    "training.rows": "compat.families runtime.rows",
    "training.run": "compat.hooks networks.assembly",
    "training.session": "runtime.session",
}
_RENAMED = {
    "Design": "ModuleDesign",
    "Gate": "Selector",
    "Guard": "DefenseChain",
    "Order": "TrainSpec",
    "Outline": "LayerShapes",
    "Part": "PartyModel",
    "Referee": "EpochTracker",
    "Rows": "RowSplit",
    "Session": "TrainingSession Arithmetic",
    "Shapes": "ModelShapes",
    "Side": "LevelContext",
    "Split": "MaskedValue",
    "Task": "Computation",
    "Tuning": "OptimizerConfig",
    "outline": "shapes_of",
}


def _look_up(module: str, name: str) -> object:
    for home in () if name.startswith("__") and name != "__all__" else _HOMES[module].split():
        path, _, inside = home.partition(":")
        place = importlib.import_module(f"vfl.{path}")
        place = getattr(place, inside) if inside else place
        for spelling in (*_RENAMED.get(name, "").split(), name):
            if hasattr(place, spelling):
                return getattr(place, spelling)
    if f"{module}.{name}" in _HOMES:
        return importlib.import_module(f"vfl.{module}.{name}")
    raise AttributeError(f"module 'vfl.{module}' has no attribute {name!r}")


class _Moved:
    """A finder and loader, as `importlib.abc` describes them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("vfl.") or name[4:] not in _HOMES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]  # importlib.abc is slow to load

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_look_up, module.__name__[4:])


def install() -> None:
    sys.meta_path.insert(0, _Moved())  # first, or a folder of stale bytecode would pass for a package
