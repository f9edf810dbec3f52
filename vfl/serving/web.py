"""The active party's HTTP server: `POST /predict`, and `GET /health`, `/metrics` and `/openapi.json`."""

import asyncio
import logging
import threading
import time
from collections import Counter
from typing import Self

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import from_json, to_json

from parties.errors import InputError
from parties.net.address import Address
from vfl.serving import openapi
from vfl.serving.answers import Request
from vfl.serving.batcher import UnavailableError
from vfl.serving.clients import HANDSHAKE_SECONDS, Clients
from vfl.serving.config import ServerConfig
from vfl.serving.metrics import Metrics, model_info
from vfl.serving.responder import FORM, Responder

START_SECONDS = 20.0  # for this long after the start, a request waits for the parties' first connection
DRAIN_SECONDS = 5.0  # for requests in progress, when the server stops


class _RefusedError(Exception):
    """A refusal. Its arguments are the HTTP status, and the reason for the client."""


class WebServer:
    """An HTTP server, which runs on a thread of its own for the length of a `with` block."""

    def __init__(self, config: ServerConfig, responder: Responder) -> None:
        self._config = config
        self._responder = responder
        self._connection = responder.connection
        self._metrics = Metrics(responder)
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
        app.add_routes([web.get("/metrics", self._figures), web.get("/openapi.json", self._description)])
        # aiohttp's logs quote what clients sent, and so could hold IDs.
        silent = logging.Logger("vfl.http", logging.CRITICAL + 1)
        self._runner = web.AppRunner(
            app, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=DRAIN_SECONDS
        )
        self._loop.run_until_complete(self._runner.setup())
        assert self._runner.server is not None
        self._clients = Clients(self._runner.server, self._config.idle_timeout)
        handshake = HANDSHAKE_SECONDS if tls else None
        listening = self._loop.create_server(
            self._clients.admit, sock=listener, ssl=tls, ssl_handshake_timeout=handshake
        )
        self._listening = self._loop.run_until_complete(listening)
        self._loop.set_exception_handler(lambda loop, context: None)  # of sockets, and so the clients' doing
        self._loop.call_soon(self._clients.sweep)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Takes no more requests, and lets those in progress end."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._listening.close)
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _health(self, request: web.Request) -> web.Response:
        with self._clients.busy(request.protocol):
            status, reason = await self._responder.health(self._config.request_timeout)
        info: dict[str, object] = {**model_info(self._responder)}
        if texts := self._responder.warnings:
            info["warnings"] = texts
        if reason is None:
            return _json(200, {"status": "ok", **info})
        status = "starting" if self._starting() else status
        return _json(200 if status == "fallback" else 503, {"status": status, "reason": reason, **info})

    async def _figures(self, request: web.Request) -> web.Response:
        with self._clients.busy(request.protocol):
            return web.Response(body=self._metrics.text(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _description(self, request: web.Request) -> web.Response:
        with self._clients.busy(request.protocol):
            return _json(200, openapi.describe(self._responder.shelf.current, self._config))

    async def _predict(self, request: web.Request) -> web.Response:
        began = time.perf_counter()
        response = await self._respond(request)
        self._metrics.requests.labels(response.status).inc()
        self._metrics.latency.observe(time.perf_counter() - began)
        return response

    async def _respond(self, request: web.Request) -> web.Response:
        try:
            asked = await self._read(request)
        except _RefusedError as error:
            return _refusal(*error.args)
        except InputError as error:
            return _refusal(400, str(error))
        # Only a whole request takes a place, so that slow senders cannot hold them all.
        if self._in_progress >= self._config.max_requests:
            return _refusal(
                429, f"{self._in_progress} requests are in progress, which is the limit. Try again."
            )
        self._in_progress += 1
        try:
            with self._clients.busy(request.protocol):
                while self._starting():
                    await asyncio.sleep(0.05)
                answer = await self._responder.answer(asked, self._config.request_timeout)
        except InputError as error:
            return _refusal(400, str(error))
        except UnavailableError as error:
            return _refusal(503, str(error))
        finally:
            self._in_progress -= 1
        for status, count in Counter(row["status"] for row in answer.scores).items():
            self._metrics.scores.labels(status).inc(count)
        body = {"scores": answer.scores} | ({"warnings": answer.warnings} if answer.warnings else {})
        return _json(200, body, {"Vfl-Run-Id": answer.run_id})

    async def _read(self, request: web.Request) -> Request:
        config = self._config
        if "Origin" in request.headers:  # or any page that the host's user opens could call a loopback port
            raise _RefusedError(403, "Requests from web pages are refused. Call this server from a program.")
        try:
            async with asyncio.timeout(config.request_timeout):
                body = from_json(await request.read(), allow_inf_nan=False)
        except web.HTTPRequestEntityTooLarge:
            raise _RefusedError(413, f"The request is over {config.max_bytes:,} bytes. Split it.") from None
        except TimeoutError:
            raise _RefusedError(
                408, f"The request did not arrive within {config.request_timeout:g} s."
            ) from None
        except ValueError:
            body = None
        explain = body.pop("explain", False) if isinstance(body, dict) else None
        if not isinstance(explain, bool) or body.keys() not in ({"ids"}, {"rows"}):
            raise _RefusedError(400, FORM)
        ((form, listed),) = body.items()
        if not isinstance(listed, list):
            raise _RefusedError(400, FORM)
        if len(listed) > config.max_ids:
            raise _RefusedError(
                413, f"The request has {len(listed):,} IDs; the limit is {config.max_ids:,}. Split it."
            )
        return self._responder.parse(listed, form == "rows", explain)

    def _starting(self) -> bool:
        first_attempt = not self._connection.ready and self._connection.last_failure is None
        return first_attempt and time.monotonic() - self._started < START_SECONDS


def _json(status: int, body: object, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, body=to_json(body), content_type="application/json", headers=headers)


def _refusal(status: int, reason: str) -> web.Response:
    return _json(status, {"error": reason}, {"Retry-After": "1"} if status in (429, 503) else None)
