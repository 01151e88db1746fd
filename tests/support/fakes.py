"""Guests that do what no real one would. Each serves a unix socket from a thread."""

import base64
import contextlib
import json
import socket
import struct
import threading
import time
from pathlib import Path

from support import examples, perfdata
from support import protocol as p
from support.tool import wait_until


def now():
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def await_steady_clock(agent):
    """Samples within the error bound of the first switch would have no task."""
    wait_until(lambda: agent.began and now() > agent.began + 10**9)


def recording_of(*addresses):
    """Samples of this moment, in enough rounds that they are read at once."""
    recording = perfdata.Recording()
    for address in addresses:
        recording.sample(address, now(), 100)
    for _ in range(5):
        recording.end_round()
    return recording


def hand_over(recording):
    """To the fixture slow_perf."""
    recording.save(Path("partial")).rename("in.data")


class Server:
    def __init__(self, path):
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(path)
        self.listener.listen()
        self.connection = None
        threading.Thread(target=self.accept_all, daemon=True).start()

    def accept_all(self):
        while True:
            self.connection, _ = self.listener.accept()
            with contextlib.suppress(OSError), self.connection, self.connection.makefile("rb") as stream:
                self.serve(stream)


class FakeAgent(Server):
    """Behaves, except for what `on_start` does in place of sending its kernel."""

    def __init__(self, path, on_start=None, before_welcome=b""):
        self.on_start, self.before_welcome, self.nonce = on_start, before_welcome, 0
        self.beats, self.pings, self.booted = False, 0, 0
        super().__init__(path)

    def clock(self):
        return now() - self.booted

    def tell(self, *messages):
        """From any thread. Returns once the host has taken them in, which its next questions show."""
        self.send(*messages)
        awaited = self.pings + 3
        wait_until(lambda: self.pings >= awaited)

    def send(self, *messages):
        self.connection.sendall(b"".join(p.frame(kind, self.nonce, *rest) for kind, *rest in messages))

    def send_kernel(self, kallsyms=None):
        self.send(*p.snapshot(kallsyms or examples.kallsyms(), self.clock()), p.started())

    def serve(self, stream):
        while request := p.read_frame(stream):
            kind, channel, _, payload = request
            if kind == p.HELLO and channel != self.nonce:
                self.nonce = channel
                self.connection.sendall(self.before_welcome)
                self.send(p.welcome(self.clock()))
            elif kind == p.PING:
                self.send(
                    *[p.heartbeat(self.clock())] * self.beats, (p.PONG, payload + struct.pack("<Q", self.clock()))
                )
                self.pings += 1
            elif kind == p.START:
                (self.on_start or FakeAgent.send_kernel)(self)
            elif kind == p.STOP:
                self.send(p.heartbeat(self.clock(), p.SAME_KERNEL | p.LAST), (p.STOPPED, bytes(48)))
            else:
                self.on_request(kind, payload)

    def on_request(self, kind, payload):
        """Gets the requests that are not answered above."""


class HybridVsock(FakeAgent):
    """Passes a connection on if the guest listens on that port, and otherwise hangs up."""

    def __init__(self, path, port=910, answer=b"OK 1073741824\n", on_start=None):
        self.port, self.answer, self.passed = port, answer, 0
        super().__init__(path, on_start)

    def serve(self, stream):
        if stream.readline() == b"CONNECT %d\n" % self.port:
            for byte in self.answer:
                self.connection.sendall(bytes([byte]))
            self.passed += 1
            if self.answer.startswith(b"OK"):
                super().serve(stream)
            stream.read()


class FakeQga(Server):
    """Serves files. `on_read` may give the raw reply to a guest-file-read."""

    def __init__(self, path, on_read=None, stale=b"", system="debian"):
        self.on_read, self.stale, self.system, self.unread = on_read, stale, system, b""
        self.opened = []
        self.files = {"/proc/kallsyms": examples.kallsyms(), "/proc/modules": examples.MODULES}
        super().__init__(path)

    def answer(self, command, arguments):
        if command == "guest-file-open":
            self.opened.append(arguments["path"])
            if arguments["path"] not in self.files:
                return {"error": {"class": "GenericError", "desc": "No such file"}}
            self.unread = self.files[arguments["path"]].encode()
            return {"return": 1000}
        if command == "guest-file-read":
            piece, self.unread = self.unread[:100], self.unread[100:]
            return {
                "return": {"count": len(piece), "buf-b64": base64.b64encode(piece).decode(), "eof": not self.unread}
            }
        return {"return": arguments.get("id", {"id": self.system})}

    def serve(self, stream):
        self.connection.sendall(self.stale)
        for line in stream:
            request = json.loads(line.lstrip(b"\xff"))
            command = request["execute"]
            reply = json.dumps(self.answer(command, request.get("arguments", {}))).encode() + b"\n"
            if command == "guest-file-read" and self.on_read:
                reply = self.on_read()
            # The real one complains of the sentinel, and sends one of its own.
            if command == "guest-sync-delimited":
                reply = b'{"error": {"desc": "JSON parse error, stray byte"}}\n\xff' + reply
            self.connection.sendall(reply)
