"""QEMU serves one client of qemu-ga at a time, so a backup must get its turn."""

import socket
import threading
import time
from pathlib import Path

from support import examples
from support.fakes import FakeAgent, FakeQga


def ping(path):
    """Returns when the guest has answered, as a backup waits before it freezes the guest."""
    with socket.socket(socket.AF_UNIX) as backup:
        backup.settimeout(60)
        backup.connect(path)
        backup.sendall(b'{"execute": "guest-ping"}\n')
        assert backup.recv(100)


def test_a_long_read_lets_another_client_in(tool):
    reading, pinged = threading.Event(), threading.Event()

    class Slow(FakeQga):
        """Its kallsyms has no end until the other client was served."""

        def answer(self, command, arguments):
            if command == "guest-file-read" and self.opened[-1] == "/proc/kallsyms" and not pinged.is_set():
                reading.set()
                time.sleep(0.05)
                self.unread = b"\n" * 100 + self.unread
            return super().answer(command, arguments)

    Slow("web.qga")
    process = tool.start("capture --duration 0 -o capture --qga web.qga,100 --timeout 60")
    assert reading.wait(60)
    ping("web.qga")
    pinged.set()
    tool.finish(process)
    assert tool("show capture --kallsyms web").stdout == examples.kallsyms()


def test_the_socket_is_free_while_a_deployment_goes_on(tool):
    started = threading.Event()

    class Starting(FakeQga):
        """Its script does not end until the other client was served."""

        exited = False

        def answer(self, command, arguments):
            if command == "guest-exec":
                started.set()
                return {"return": {"pid": 7}}
            if command == "guest-exec-status":
                return {"return": {"exited": self.exited, "exitcode": 1}}
            return super().answer(command, arguments)

    class Absent(FakeAgent):
        def serve(self, stream):
            stream.read()

    qga = Starting("web.qga")
    Absent("web.sock")
    Path("agent").write_text("program")
    tool.prefix = ["env", "VIRT_PERF_AGENT=agent"]
    process = tool.start("capture --duration 0 -o capture --qga web.qga,100 --socket web.sock,100 --timeout 8")
    assert started.wait(60)
    ping("web.qga")
    qga.exited = True
    assert "qemu-ga alone, for kernel names only (a command failed in the guest)" in tool.finish(process).stderr
