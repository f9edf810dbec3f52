"""`vfl serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import As, AsJson, Data, JobOption, ModelFolder, emit


def command(
    folder: ModelFolder,
    data: Data = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The active party's HTTP address.")
    ] = "127.0.0.1:8000",
    job_file: JobOption = None,
    only: As = None,
    fallback: Annotated[
        bool,
        typer.Option(
            "--fallback", help="Score from the active party's columns alone where its partners cannot."
        ),
    ] = False,
    tls_certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The HTTPS server's certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    client_certificates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The clients' certificates, or their authority's.")
    ] = None,
    max_ids: Annotated[int, typer.Option(help="The most IDs in one request.")] = 10_000,
    max_requests: Annotated[int, typer.Option(help="The most requests in progress at once.")] = 256,
    request_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a request may wait.")
    ] = 30.0,
    as_json: AsJson = False,
    idle_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="When an idle client is closed.")
    ] = 60.0,
    refresh: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often new rows and models are looked for.")
    ] = 15.0,
) -> None:
    """Stay connected, and score rows over HTTP."""
    from vfl.serving.config import ServerConfig
    from vfl.serving.service import open_service

    tls = tls_certificate, tls_key, client_certificates
    config = ServerConfig(listen, *tls, max_ids, max_requests, request_timeout, idle_timeout, refresh)
    service = open_service(folder, data or [], job_file, only, config, fallback=fallback)
    service.run(emit if as_json else None)
    os._exit(0)  # a party's thread may still be inside torch, which aborts an orderly exit
