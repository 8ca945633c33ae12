"""What the real stores share: processes on loopback that end with their owner."""

import contextlib
import socket
import subprocess
from pathlib import Path

from harness.mount import wait_until


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [unused.getsockname()[1] for unused in sockets]


def await_listener(port, what):
    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    wait_until(is_listening, what)


def bytes_replied(process):
    """The bytes that a FUSE server has written. Nearly all are file data in its replies."""
    with open(f"/proc/{process.pid}/io") as counters:
        return next(int(line.split()[1]) for line in counters if line.startswith("wchar"))


class Servers(contextlib.ExitStack):
    """Server processes, with their logs in `root`. The caller detaches any mounts under it."""

    def __init__(self, root):
        super().__init__()
        self.root = Path(root)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._start_server()
            on_failure.pop_all()
        return self

    def _start_server(self):
        raise NotImplementedError

    def start(self, name, *command, **options):
        with open(self.root / f"{name}.log", "ab") as log:
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def __exit__(self, kind, *rest):
        for log in self.root.glob("*.log") if kind else ():
            print(f"{log}:\n{log.read_text(errors='replace')[-4000:]}")
        return super().__exit__(kind, *rest)
