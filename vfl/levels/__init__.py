"""The security levels: the options and capabilities of each. `vfl.networks.protocols` runs them."""

from vfl.lazy import submodules
from vfl.levels.options import P0, P1, P2, P3, P4
from vfl.levels.scheduling import SCHEDULES, Asynchronous, FedBCD, Schedule
from vfl.plan.level import LEVELS, Level

__all__ = ["LEVELS", "P0", "P1", "P2", "P3", "P4", "SCHEDULES", "Asynchronous", "FedBCD", "Level", "Schedule"]
__getattr__ = submodules(__name__)
