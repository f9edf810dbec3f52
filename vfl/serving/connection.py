"""The state of the parties' connection, which the HTTP server reads and the service changes."""

from dataclasses import dataclass
from typing import Any

from vfl.runtime.drift import Drift
from vfl.serving.batcher import RequestBatcher

COMMAND = "serve"


@dataclass(frozen=True)
class Ready:
    """The event of a party that has connected and aligned. A dealer has no rows and no model."""

    common_rows: int | None = None
    run_id: str | None = None


class ConnectionState:
    """The current connection's batcher, and the reason why the connection before it ended."""

    def __init__(self, partners: list[str]) -> None:
        self.partners = partners
        self.batcher: RequestBatcher[Any, Any] = RequestBatcher()
        self.last_failure: str | None = None
        self.alignments = 0
        self.drift: Drift = {}
        self.stale: list[str] = []  # the partners that failed to read their newest rows or model

    @property
    def ready(self) -> bool:
        return self.batcher.is_open

    @property
    def reason(self) -> str:
        """The reason why the parties are not ready, fit for a client to read."""
        return self.last_failure or "The parties are still connecting."

    def disconnect(self, reason: str) -> None:
        """Fails the waiting requests with `reason`, and makes a batcher for the next connection."""
        self.last_failure = reason
        ended, self.batcher = self.batcher, RequestBatcher()
        ended.close(reason)
