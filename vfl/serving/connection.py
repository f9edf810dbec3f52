"""The state of the parties' connection, which the HTTP server reads and the service changes."""

from vfl.serving.batcher import RequestBatcher


class ConnectionState:
    """The current connection's batcher, and the reason why the connection before it ended."""

    def __init__(self) -> None:
        self.batcher = RequestBatcher()
        self.last_failure: str | None = None

    @property
    def ready(self) -> bool:
        return self.batcher.places is not None

    @property
    def reason(self) -> str:
        """The reason why the parties are not ready, fit for a client to read."""
        return self.last_failure or "The parties are still connecting."

    def disconnect(self, reason: str) -> None:
        """Fails the waiting requests with `reason`, and makes a batcher for the next connection."""
        self.last_failure = reason
        ended, self.batcher = self.batcher, RequestBatcher()
        ended.close(reason)
