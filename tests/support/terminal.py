"""A terminal in a private tmux, which a test types into and looks at."""

import contextlib
import re
import subprocess
import time
from pathlib import Path


class Terminal:
    def __init__(self, command, width=100, height=30):
        self.socket = Path("tmux.sock").resolve()
        # An exported size must not keep a program from following the real one.
        self.tmux("new-session", "-d", "-x", width, "-y", height, "-e", "COLUMNS=80", command)

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, words)]
        return subprocess.check_output(command, text=True)

    def press(self, *keys):
        for key in keys:
            self.tmux("send-keys", key)

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def shows(self, pattern, seconds=60):
        """Waits for a regular expression, and returns its match."""
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, screen := self.screen(), re.MULTILINE)):
            assert time.monotonic() < deadline, f"no {pattern} in:\n{screen}"
            time.sleep(0.05)
        return match

    def close(self):
        """The server is gone already if its command has ended."""
        with contextlib.suppress(subprocess.CalledProcessError):
            self.tmux("kill-server")
