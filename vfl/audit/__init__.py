"""Attacks on what each party really received, each beside the floor that it would reach with no messages."""

from vfl.audit.attack import Attack
from vfl.audit.attacks.backdoor import Backdoor
from vfl.audit.examination import Audit, audit, examine
from vfl.audit.knowledge import Knowledge, Known
from vfl.audit.scope import Scope
from vfl.audit.sweeping import examine_sweep, sweep
from vfl.audit.view import AttackerView, PartyView, Step
from vfl.plan.link import Link

__all__ = [
    "Attack",
    "AttackerView",
    "Audit",
    "Backdoor",
    "Knowledge",
    "Known",
    "Link",
    "PartyView",
    "Scope",
    "Step",
    "audit",
    "examine",
    "examine_sweep",
    "sweep",
]
