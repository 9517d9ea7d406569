"""A stand-in for a kubelet on loopback, so that exec, cp and port-forward pass through the real API server.

    with Kubelet(cluster) as kubelet:
        kubelet.pod("db", ns)
        cluster.kubectl("exec", "db", "-n", ns, "--", "echo", "hello")

An exec runs its command on this machine. A forwarded port echoes. The API server speaks SPDY/3.1 to a kubelet whatever
its client speaks. Clients open their streams in a fixed order, so no stream's compressed headers need be read.
"""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import ssl
import struct
import zlib
from dataclasses import dataclass
from subprocess import PIPE
from urllib.parse import parse_qs, urlsplit

import trustme

from shardctl.testing.loop import LoopThread

SYN_STREAM, SYN_REPLY, PING, FIN = 1, 2, 6, 1


@dataclass
class Session:
    pod: str
    command: list[str]  # empty for a port-forward
    open: bool = True


class Kubelet:
    """`sessions` grows with each connection. `rewrite` gives the command to run in place of the one asked for."""

    def __init__(self, cluster, rewrite=lambda command: command):
        self.sessions = []
        self.node = f"node-{secrets.token_hex(4)}"
        self._cluster = cluster
        self._rewrite = rewrite
        self._pods = set()

    def __enter__(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
        self._thread = LoopThread()
        self._server = self._thread.run(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls))
        [self._node] = self._cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}})
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.sockets[0].getsockname()[1]}},
        }
        self._cluster.patch(self._node, {"status": status}, status=True)
        return self

    def __exit__(self, *_):
        self._cluster.delete(self._node)
        self._thread.loop.call_soon_threadsafe(self._server.close)
        self._thread.close()

    def pod(self, name, namespace):
        """Make a running Pod with one container, `main`."""
        spec = {"nodeName": self.node, "containers": [{"name": "main", "image": "none"}]}
        metadata = {"name": name, "namespace": namespace}
        [pod] = self._cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        return self.start(pod)

    def start(self, pod):
        """Say that a Pod which is bound to `node` is running and ready."""
        self._pods.add((pod["metadata"]["namespace"], pod["metadata"]["name"]))
        running = {"imageID": "", "restartCount": 0, "ready": True, "started": True, "state": {"running": {}}}
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [
                {"name": each["name"], "image": each["image"], **running} for each in pod["spec"]["containers"]
            ],
        }
        return self._cluster.patch(pod, {"status": status}, status=True)

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            url = urlsplit((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
            _, verb, namespace, pod, *_ = url.path.split("/")
            if (namespace, pod) not in self._pods or verb not in ("exec", "portForward"):
                writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                return
            query = parse_qs(url.query, keep_blank_values=True)
            session = Session(pod, query.get("command", []))
            self.sessions.append(session)
            spdy = _Spdy(reader, writer, "v4.channel.k8s.io" if verb == "exec" else "portforward.k8s.io")
            try:
                await (_exec(spdy, self._rewrite(session.command), query) if verb == "exec" else _echo(spdy))
            finally:
                session.open = False


class _Spdy:
    def __init__(self, reader, writer, protocol):
        self._reader, self._writer = reader, writer
        self._deflate = zlib.compressobj()
        head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
        writer.write(f"{head}X-Stream-Protocol-Version: {protocol}\r\n\r\n".encode())

    async def receive(self):
        """The next (stream, data, whether that is its end). The data is None for a stream that has just opened."""
        while True:
            first, second = struct.unpack("!II", await self._reader.readexactly(8))
            body = await self._reader.readexactly(second & 0xFFFFFF)
            if not first >> 31:
                return first, body, bool(second >> 24 & FIN)
            if first & 0xFFFF == PING:
                self._frame(first, 0, body)
            elif first & 0xFFFF == SYN_STREAM:
                no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
                self._frame(0x80030000 | SYN_REPLY, 0, body[:4] + no_headers)
                return int.from_bytes(body[:4]), None, False

    async def send(self, stream, data, end=False):
        self._frame(stream, FIN if end else 0, data)
        await self._writer.drain()

    def _frame(self, first, flags, body):
        self._writer.write(struct.pack("!II", first, flags << 24 | len(body)) + body)


async def _exec(spdy, command, query):
    names = ["status", *(name for name in ("input", "output", "error") if name in query)]
    streams = {name: (await spdy.receive())[0] for name in names}
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0)
    if "input" not in streams:
        process.stdin.close()

    async def copy(pipe, name):
        while data := await pipe.read(2**15):
            if name in streams:
                await spdy.send(streams[name], data)

    async def respond():
        with contextlib.suppress(OSError):
            await asyncio.gather(copy(process.stdout, "output"), copy(process.stderr, "error"))
            code = await process.wait()
            causes = [{"reason": "ExitCode", "message": str(code)}]
            failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
            await spdy.send(streams["status"], json.dumps(failure if code else {"status": "Success"}).encode())
            for stream in streams.values():
                await spdy.send(stream, b"", end=True)

    responding = asyncio.create_task(respond())
    try:
        while True:  # until the client hangs up
            stream, data, end = await spdy.receive()
            if stream == streams.get("input"):
                process.stdin.write(data)
                if end:
                    process.stdin.close()
    finally:
        process.stdin.close()
        try:
            # k8s_cp hangs up as soon as it has sent its archive.
            await asyncio.wait([responding], timeout=10 if "input" in streams else 0)
        finally:
            responding.cancel()
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                await process.wait()


async def _echo(spdy):
    """Each connection is two streams: one for errors, then one for data."""
    while True:
        stream, data, end = await spdy.receive()
        if data is not None and stream % 4 == 3:
            await spdy.send(stream, data, end)
            if end:
                await spdy.send(stream - 2, b"", end=True)
