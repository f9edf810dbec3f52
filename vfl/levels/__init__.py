"""The security levels: their options here, and one protocol for each beside them."""

from vfl.lazy import submodules
from vfl.levels.options import LEVELS, P0, P1, P2, P3, P4
from vfl.levels.schedules import Asynchronous, FedBCD

__all__ = ["LEVELS", "P0", "P1", "P2", "P3", "P4", "Asynchronous", "FedBCD"]
__getattr__ = submodules(__name__)
