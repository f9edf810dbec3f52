"""Attacks on what each party really received, each beside the floor that it would reach with no messages."""

from vfl.audit.examination import Audit, Scope, audit, examine
from vfl.audit.knowledge import Knowledge
from vfl.audit.sweeping import examine_sweep, sweep
from vfl.plan.link import Link

__all__ = ["Audit", "Knowledge", "Link", "Scope", "audit", "examine", "examine_sweep", "sweep"]
