"""Runs virt-perf as a user would."""

import os
import resource
import select
import shlex
import socket
import subprocess
import time

from support.paths import SANITIZED, TOOL

# A finding of a sanitizer must not pass for the tool's own failure.
ENVIRONMENT = {
    "ASAN_OPTIONS": "exitcode=99",
    "UBSAN_OPTIONS": "exitcode=99",
    "G_SLICE": "always-malloc",
    "G_DEBUG": "fatal-criticals",
}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def await_listener(path):
    """A socket's file is there a moment before it takes connections."""

    def answers():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(path)) == 0

    wait_until(answers)


class Tool:
    def __init__(self, program=None, prefix=()):
        self.program = program or (TOOL if "VIRT_PERF_BUILD" in os.environ else SANITIZED / "host/virt-perf")
        self.prefix, self.started = prefix, []

    def start(self, line, limits=None, **options):
        """`limits` are resource limits, under which the sanitizers cannot run."""

        def limit():
            for kind, value in (limits or {}).items():
                resource.setrlimit(kind, (value, value))

        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        # A tiny limit on file size would cut the counts of a coverage build.
        cramped = (limits or {}).get(resource.RLIMIT_FSIZE, 1 << 30) < 1 << 20
        environment = os.environ | ENVIRONMENT | ({"GCOV_PREFIX": "/dev/null"} if cramped else {})
        command = [*self.prefix, TOOL if limits else self.program, *shlex.split(line)]
        # A preexec_fn makes Python copy this whole process, where it otherwise uses vfork().
        before = limit if limits else None
        self.started.append(subprocess.Popen(command, env=environment, preexec_fn=before, **streams))  # noqa: PLW1509
        return self.started[-1]

    def finish(self, process, status=0, data=None):
        raw, said = process.communicate(data, timeout=240)
        done = subprocess.CompletedProcess(
            process.args, process.returncode, (raw or b"").decode(errors="replace"), said.decode(errors="replace")
        )
        done.raw = raw
        assert done.returncode == status, done.stderr
        return done

    def __call__(self, line, status=0, data=None, **options):
        if data is not None:
            options["stdin"] = subprocess.PIPE
        return self.finish(self.start(line, **options), status, data)

    def fails(self, line, *words, status=1, **options):
        said = self(line, status, **options).stderr
        for word in words:
            assert word in said

    def until_said(self, process, words):
        """Reads stderr up to a line with those words."""
        said, deadline, readable = b"", time.monotonic() + 240, select.poll()
        readable.register(process.stderr, select.POLLIN)
        while words.encode() not in said:
            assert readable.poll(max(deadline - time.monotonic(), 0) * 1000), f"waited in vain for {words!r}: {said}"
            more = os.read(process.stderr.fileno(), 1)
            assert more, said
            said += more

    def kill_all(self):
        for process in self.started:
            process.kill()
            process.wait()
