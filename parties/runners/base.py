"""What every runner offers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Protocol, TypeVar

from pydantic import BeforeValidator, Field

from parties.errors import PeerError
from parties.net import Network, Roster
from parties.options import Refusal

T = TypeVar("T")

Program = Callable[[Network], T]  # a party: a blocking function of its own data and its channels
# It gets a party's name, and what that passed to `Network.notify` or `ask`. Only `ask` uses its result.
Observer = Callable[[str, object], object]
# Release 0.1.0 took True for one second.
Seconds = Annotated[float, BeforeValidator(lambda value: 1 if value is True else value)]
Timeout = Annotated[
    Seconds, Field(ge=1, le=86_400), Refusal("`{name}` is {value}. Give a number of seconds from 1 to 86400.")
]


class Runner(Protocol):
    def roster(self, given: Mapping[str, str]) -> Roster:
        """Everyone in the run, from the parties given here: name to "active", "passive" or "dealer"."""

    def run(
        self, roster: Roster, programs: Mapping[str, Program[T]], observe: Observer | None = None
    ) -> dict[str, T]:
        """Runs this machine's parties to their end. The first failure stops them all, and is raised."""


def root_cause(errors: Sequence[BaseException]) -> BaseException:
    """Of the failures of one run, in the order they came, the one that the others follow from."""
    own = [error for error in errors if not isinstance(error, PeerError) or error.kind == "protocol"]
    return (own or errors)[0]
