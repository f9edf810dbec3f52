"""The real `vfl serve` commands of a job's parties, on loopback, for as long as a benchmark lasts."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from parties.errors import VflError
from parties.net import Roster
from parties.net.address import Address
from parties.net.certificates import write_identity
from vfl.bench.link import delayed


@contextmanager
def serving(
    roster: Roster, files: Mapping[str, object], folder: Path, tls: bool, latency_ms: float
) -> Iterator[str]:
    """Serves the model in `folder / "run"`, and gives the URL once it is ready."""
    command = [sys.executable, "-m", "vfl", "serve", str(folder / "run"), "--listen", "127.0.0.1:0", "--json"]
    data = {name: [f"--data={name}={file}"] for name, file in files.items()}
    with ExitStack() as stack:
        if tls:
            jobs = _write_jobs(roster, folder, latency_ms, stack)
            extras = [["--job", str(jobs[name]), "--as", name, *data.get(name, [])] for name in roster.names]
        else:
            extras = [[argument for (argument,) in data.values()]]
        log = stack.enter_context(open(folder / "serve.log", "a"))
        servers = []
        for extra in extras:
            server = subprocess.Popen(command + extra, stdout=subprocess.PIPE, stderr=log)
            servers.append(stack.enter_context(server))
            stack.callback(servers[-1].terminate)
        if not (line := servers[0].stdout and servers[0].stdout.readline()):
            raise VflError(f"The server did not start:\n{(folder / 'serve.log').read_text()}")
        yield json.loads(line)["url"]


def _write_jobs(roster: Roster, folder: Path, latency_ms: float, stack: ExitStack) -> dict[str, Path]:
    """Each party's job file, with new keys. In it the others' addresses lead over the long link."""
    near, far = {}, {}
    for name in roster.names:
        write_identity(name, folder / "keys")
        if name not in roster.passives:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                near[name] = Address(*probe.getsockname())
            far[name] = stack.enter_context(delayed(near[name], latency_ms)) if latency_ms else near[name]
    jobs = {reader: folder / f"sites-{number}.toml" for number, reader in enumerate(roster.names)}
    for reader, path in jobs.items():
        lines = [f"[job]\nactive = {json.dumps(roster.active, ensure_ascii=False)}"]
        for name in roster.names:
            keys = {"certificate": f"keys/{name}.crt", "key": f"keys/{name}.key"}
            keys |= {"role": "dealer"} if name == roster.dealer else {}
            keys |= {"address": str((near if name == reader else far)[name])} if name in near else {}
            lines += [f'[parties."{name}"]', *(f'{key} = "{value}"' for key, value in keys.items())]
        path.write_text("\n".join(lines), "utf-8")
    return jobs
