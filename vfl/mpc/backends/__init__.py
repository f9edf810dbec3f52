"""The back ends, and the choice between them."""

from parties.net import Roster
from vfl.mpc.backend import Backend
from vfl.mpc.backends.dealer import WithDealer
from vfl.mpc.backends.two_party import TwoParty


def backend_for(roster: Roster) -> Backend:
    return (WithDealer if roster.dealer else TwoParty)(roster)
