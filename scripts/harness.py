"""What the stress scripts share: a scripted model server, daemons, and NATS servers."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self, TypeVar

HOST = "127.0.0.1"
TOKEN = "a-token-for-the-stress-scripts"
Json = Any
T = TypeVar("T")
# What a request to a process that is killed, frozen or restarting may raise.
BROKEN = (OSError, http.client.HTTPException, ValueError)
_given_ports: set[int] = set()


def free_port() -> int:
    """One below the ephemeral range, so that no client takes it while its server is down."""
    while True:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 10_000
        with socket.socket() as probe:
            if port not in _given_ports and probe.connect_ex((HOST, port)) != 0:
                _given_ports.add(port)
                return port


def wait_for(what: str, look: Callable[[], T | None], seconds: float = 90) -> T:
    """Gives the first true thing that `look` finds. It may fail as a request does."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except BROKEN:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting for {what}")


class Model(ThreadingHTTPServer):
    """Speaks OpenAI's protocol. `answer` turns a request's path and body into the message."""

    request_queue_size = 1024
    daemon_threads = True

    def __init__(self, answer: Callable[[str, Json], Json]) -> None:
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                message = answer(self.path, body)
                finish = "tool_calls" if message.get("tool_calls") else "stop"
                chunk = {
                    "choices": [{"delta": message, "finish_reason": finish}],
                    "usage": {"prompt_tokens": 10, "completion_tokens": 5},
                }
                reply = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.send_header("content-length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients are killed on purpose."""


class Process:
    """A server that can be killed and started again. It appends to `log`."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self.command, self.log = command, log
        self.env: dict[str, str] = {}
        self.child: subprocess.Popen[bytes] | None = None

    def start(self) -> Self:
        with self.log.open("ab") as log:
            env = {"PATH": os.environ["PATH"], **self.env}
            self.child = subprocess.Popen(self.command, env=env, stdout=log, stderr=log)
        return self

    def kill(self) -> None:
        if self.child:
            self.child.kill()
            self.child.wait()
            self.child = None

    def freeze(self) -> None:
        assert self.child
        self.child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        assert self.child
        self.child.send_signal(signal.SIGCONT)

    def resident_mb(self) -> float:
        assert self.child
        pages = int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


class Daemon(Process):
    """`lattice serve` on a project folder, which is made with `config` as its one file."""

    def __init__(
        self, binary: Path, folder: Path, config: Json, flags: Sequence[str] = ()
    ) -> None:
        (folder / "workflows").mkdir(parents=True, exist_ok=True)
        (folder / "workflows/main.yaml").write_text(json.dumps(config))
        self.folder, self.port = folder, free_port()
        serve = ["serve", "--listen", f"{HOST}:{self.port}", *flags]
        super().__init__([binary.resolve(), "-C", folder, *serve], folder / "log")
        self.env["LATTICE_TOKEN"] = TOKEN

    def request(
        self, method: str, path: str, body: Json = None, seconds: float = 30
    ) -> tuple[int, Json]:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=seconds)
        try:
            sent = None if body is None else json.dumps(body)
            connection.request(method, path, sent, {"authorization": f"Bearer {TOKEN}"})
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()

    def ready(self) -> Self:
        wait_for("the daemon", lambda: self.request("GET", "/healthz")[0] == 200)
        return self

    def runs(self, query: str = "") -> list[Json]:
        """All of them, newest first."""
        found: list[Json] = []
        before = ""
        while True:
            status, page = self.request("GET", f"/v1/runs?limit=1000{before}{query}")
            if status != 200:
                raise OSError(page)
            found += page["runs"]
            if not page["next"]:
                return found
            before = f"&before={page['next']}"


class Nats(Process):
    """One nats-server with JetStream."""

    def __init__(self, binary: str, folder: Path, config: str = "") -> None:
        folder.mkdir(parents=True)
        self.port = free_port()
        self.url = f"nats://{HOST}:{self.port}"
        (folder / "nats.conf").write_text(f"listen: {HOST}:{self.port}\n{config}")
        found = shutil.which(binary, path=f"{os.environ['PATH']}:/usr/sbin") or binary
        super().__init__([found, "-c", folder / "nats.conf"], folder / "log")

    @classmethod
    def group(
        cls, binary: str, folder: Path, size: int, syncs: bool = False
    ) -> list[Self]:
        """Servers that are one cluster. `syncs` needs version 2.10."""
        routes, servers = [f"{HOST}:{free_port()}" for _ in range(size)], []
        for number, route in enumerate(routes):
            home, sync = folder / f"nats{number}", ", sync_interval: always" * syncs
            config = (
                f"server_name: n{number}\njetstream {{store_dir: '{home}'{sync}}}\n"
            )
            if size > 1:
                others = ", ".join(
                    f"'nats://{other}'" for other in routes if other != route
                )
                config += f"cluster {{name: lattice, listen: '{route}', routes: [{others}]}}\n"
            servers.append(cls(binary, home, config))
        return servers

    def ready(self) -> Self:
        wait_for("NATS", lambda: "Server is ready" in self.log.read_text())
        return self

    def request(
        self, subject: str, payload: str, header: str, seconds: float = 5
    ) -> Json:
        """The reply to one message, which for a stream's subject is its acknowledgement."""
        inbox, head = f"_INBOX.{os.urandom(8).hex()}", f"NATS/1.0\r\n{header}\r\n\r\n"
        sizes = f"{len(head)} {len(head) + len(payload.encode())}"
        with socket.create_connection((HOST, self.port), seconds) as connection:
            connection.sendall(
                f'CONNECT {{"verbose": false, "headers": true}}\r\nSUB {inbox} 1\r\n'
                f"HPUB {subject} {inbox} {sizes}\r\n{head}{payload}\r\n".encode()
            )
            lines = connection.makefile("rb")
            for line in lines:
                if line.startswith(b"MSG "):
                    return json.loads(lines.readline())
        raise OSError("the server closed the connection")
