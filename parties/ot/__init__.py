"""Oblivious transfer between two data holders: IKNP for alignment, and silent transfers for shares."""

from parties.ot.extension import Receiver, Sender
from parties.ot.silent import SilentReceiver, SilentSender

__all__ = ["Receiver", "Sender", "SilentReceiver", "SilentSender"]
