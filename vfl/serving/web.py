"""The active party's HTTP server: `POST /predict` and `GET /health`."""

import asyncio
import logging
import threading
import time
from typing import Self

from aiohttp import web
from pydantic_core import from_json, to_json

from parties.errors import InputError
from parties.net.address import Address
from vfl.serving.batcher import UnavailableError
from vfl.serving.config import ServerConfig
from vfl.serving.responder import Responder

START_SECONDS = 20.0  # for this long after the start, a request waits for the parties' first connection
DRAIN_SECONDS = 5.0  # for requests in progress, when the server stops


class _RefusedError(Exception):
    """A refusal. Its arguments are the HTTP status, and the reason for the client."""


class WebServer:
    """An HTTP server, which runs on a thread of its own for the length of a `with` block."""

    def __init__(self, config: ServerConfig, responder: Responder, info: dict[str, str]) -> None:
        self._config = config
        self._responder = responder
        self._connection = responder.connection
        self._info = info  # of the model, for the health report
        self._in_progress = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="vfl-http", daemon=True)

    def __enter__(self) -> Self:
        tls, listener = self._config.tls(), self._config.bind()
        address = Address(self._config.address.host, listener.getsockname()[1])
        self.url = f"http{'s' if tls else ''}://{address}"
        self._started = time.monotonic()
        app = web.Application(client_max_size=self._config.max_bytes)
        app.add_routes([web.post("/predict", self._predict), web.get("/health", self._health)])
        # aiohttp's logs quote what clients sent, and so could hold IDs.
        silent = logging.Logger("vfl.http", logging.CRITICAL + 1)
        self._runner = web.AppRunner(
            app, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=DRAIN_SECONDS
        )
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.SockSite(self._runner, listener, ssl_context=tls).start())
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Takes no more requests, and lets those in progress end."""
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _health(self, request: web.Request) -> web.Response:
        if self._connection.ready:
            return _json(200, {"status": "ok", **self._info})
        status = "starting" if self._starting() else "fallback" if self._responder.fallback else "down"
        body = {"status": status, "reason": self._connection.reason, **self._info}
        return _json(200 if status == "fallback" else 503, body)

    async def _predict(self, request: web.Request) -> web.Response:
        if self._in_progress >= self._config.max_requests:
            return _refusal(
                429, f"{self._in_progress} requests are in progress, which is the limit. Try again."
            )
        self._in_progress += 1
        try:
            keys = self._responder.index.keys(await self._read_ids(request))
            while self._starting():
                await asyncio.sleep(0.05)
            return _json(200, {"scores": await self._responder.rows(keys, self._config.request_timeout)})
        except _RefusedError as error:
            return _refusal(*error.args)
        except InputError as error:
            return _refusal(400, str(error))
        except UnavailableError as error:
            return _refusal(503, str(error))
        finally:
            self._in_progress -= 1

    async def _read_ids(self, request: web.Request) -> list[object]:
        config = self._config
        if "Origin" in request.headers:  # or any page that the host's user opens could call a loopback port
            raise _RefusedError(403, "Requests from web pages are refused. Call this server from a program.")
        try:
            async with asyncio.timeout(config.request_timeout):
                body = from_json(await request.read())
        except web.HTTPRequestEntityTooLarge:
            raise _RefusedError(413, f"The request is over {config.max_bytes:,} bytes. Split it.") from None
        except TimeoutError:
            raise _RefusedError(
                408, f"The request did not arrive within {config.request_timeout:g} s."
            ) from None
        except ValueError:
            body = None
        if not isinstance(body, dict) or body.keys() != {"ids"} or not isinstance(ids := body["ids"], list):
            raise _RefusedError(400, 'Send JSON of the form {"ids": ["C17", "C18"]}.')
        if len(ids) > config.max_ids:
            raise _RefusedError(
                413, f"The request has {len(ids):,} IDs; the limit is {config.max_ids:,}. Split it."
            )
        return ids

    def _starting(self) -> bool:
        first_attempt = not self._connection.ready and self._connection.last_failure is None
        return first_attempt and time.monotonic() - self._started < START_SECONDS


def _json(status: int, body: object, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, body=to_json(body), content_type="application/json", headers=headers)


def _refusal(status: int, reason: str) -> web.Response:
    return _json(status, {"error": reason}, {"Retry-After": "1"} if status in (429, 503) else None)
