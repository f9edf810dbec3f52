"""One party of the alignment benchmark in spu or openmined.psi. A script for their interpreter: no vfl here.

Arguments: the tool, the side (a or b), and a loopback port for each side. It reads <side>.csv, writes
out/<side>/aligned.csv and prints one JSON object. Its clock starts once the two sides are connected.
"""

import importlib
import json
import os
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

HOST = "127.0.0.1"
FALSE_MATCH = 2.0**-40

Intersect = Callable[[Path, Path], None]


@contextmanager
def spu(protocol: str, rank: int, ports: list[int]) -> Iterator[Intersect]:
    """The library's defaults, with the result for both sides; for ECDH its fastest curve, FourQ."""
    lib, psi = map(importlib.import_module, ("spu.libspu", "spu.psi"))
    options, links = lib.logging.LogOptions(), lib.link.Desc()
    options.enable_console_logger, options.system_log_path = False, f"spu{rank}.log"
    lib.logging.setup_logging(options)
    links.connect_retry_interval_ms, links.connect_retry_times, links.recv_timeout_ms = 20, 3_000, 3_600_000
    for port in ports:
        links.add_party(str(port), f"{HOST}:{port}")
    link = lib.link.create_brpc(links, rank)

    def intersect(source: Path, target: Path) -> None:
        config = psi.PsiExecuteConfig(
            protocol_conf=psi.PsiProtocolConfig(
                protocol=psi.parse_protocol(f"PROTOCOL_{protocol.upper()}"),
                broadcast_result=True,
                ecdh_params=psi.EcdhParams(curve=psi.EllipticCurveType.CURVE_FOURQ),
            ),
            input_params=psi.InputParams(path=str(source.absolute()), selected_keys=["id"]),
            output_params=psi.OutputParams(path=str(target.absolute())),
        )
        psi.psi_execute(config, link)

    yield intersect
    link.barrier()
    link.stop_link()


@contextmanager
def openmined(rank: int, ports: list[int]) -> Iterator[Intersect]:
    """The library has no files or links, and tells only its client, who here sends the common IDs back."""
    psi = importlib.import_module("private_set_intersection.python")
    stream = _connect(rank, ports[0]).makefile("rwb")

    def send(payload: bytes) -> None:
        stream.write(len(payload).to_bytes(8, "little") + payload)
        stream.flush()

    def receive() -> bytes:
        return stream.read(int.from_bytes(stream.read(8), "little"))

    def intersect(source: Path, target: Path) -> None:
        header, *lines = source.read_text().splitlines(keepends=True)
        rows = {line.partition(",")[0]: line for line in lines}
        ids = list(rows)
        if rank == 0:
            client = psi.client.CreateWithNewKey(True)
            send(client.CreateRequest(ids).SerializeToString())
            setup, response = psi.ServerSetup.FromString(receive()), psi.Response.FromString(receive())
            common = sorted(ids[row] for row in client.GetIntersection(setup, response))
            send("\n".join(common).encode())
        else:
            server = psi.server.CreateWithNewKey(True)
            setup = server.CreateSetupMessage(FALSE_MATCH, len(ids), ids, psi.DataStructure.RAW)
            response = server.ProcessRequest(psi.Request.FromString(receive()))
            send(setup.SerializeToString())
            send(response.SerializeToString())
            common = receive().decode().split()
        target.write_text(header + "".join(rows[key] for key in common))

    yield intersect


def _connect(rank: int, port: int) -> socket.socket:
    if rank == 0:
        with socket.create_server((HOST, port)) as server:
            return server.accept()[0]
    while True:
        with suppress(ConnectionRefusedError):
            return socket.create_connection((HOST, port))
        time.sleep(0.02)


def bytes_received() -> int:
    """By this process's open TCP sockets, from Linux's tcp_info. spu does not report its traffic."""
    total = 0
    for descriptor in map(int, os.listdir("/dev/fd")):
        with (
            suppress(OSError, AttributeError),
            socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as end,
        ):
            total += struct.unpack_from("Q", end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 128)[0]
    return total


def peak_memory() -> int:
    """From Linux too; elsewhere both figures are 0."""
    status = Path("/proc/self/status")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 if status.exists() else 0


def main(tool: str, side: str, ports: list[int]) -> None:
    (library, _, protocol), rank = tool.partition("-"), "ab".index(side)
    with spu(protocol, rank, ports) if library == "spu" else openmined(rank, ports) as intersect:
        began = time.perf_counter()
        intersect(Path(f"{side}.csv"), Path("out", side, "aligned.csv"))
        seconds, received = time.perf_counter() - began, bytes_received()
    report = {"version": version("spu" if library == "spu" else "openmined.psi"), "seconds": seconds}
    print(json.dumps({**report, "bytes_received": received, "peak_memory": peak_memory()}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], [int(port) for port in sys.argv[3:]])
