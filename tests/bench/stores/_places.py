"""The stores that the benchmark runs on, each with a delay for its requests."""

import contextlib
import multiprocessing
import os
import queue
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

from harness._gluster import Gluster
from harness._s3 import S3
from harness.store import MockStore


def spawn(function, *args):
    def run():
        with contextlib.suppress(OSError):
            function(*args)

    threading.Thread(target=run, daemon=True).start()


def relay_requests(client, server, delay):
    pending = queue.SimpleQueue()

    def send():
        while (item := pending.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            server.sendall(item[1])
        server.shutdown(socket.SHUT_RDWR)

    spawn(send)
    try:
        while data := client.recv(1 << 16):
            pending.put((time.monotonic() + delay, data))
    finally:
        pending.put((0, b""))


def relay_replies(server, client, served):
    with contextlib.ExitStack() as cleanup:
        source, sink = os.pipe()
        for close in (lambda: os.close(source), lambda: os.close(sink), server.close, client.close):
            cleanup.callback(close)
        while size := os.splice(server.fileno(), sink, 1 << 20):
            with served.get_lock():
                served.value += size
            while size:
                size -= os.splice(source, client.fileno(), size)
        client.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def delaying_proxy(port, delay):
    """Gives a port that leads to `port` and holds up what clients send, and the bytes replied.

    It has its own process.
    """
    served = multiprocessing.Value("q")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        if not (pid := os.fork()):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                spawn(relay_requests, client, server, delay)
                spawn(relay_replies, server, client, served)
        try:
            yield listener.getsockname()[1], lambda: served.value
        finally:
            os.kill(pid, 9)
            os.waitpid(pid, 0)


@contextlib.contextmanager
def mock(root, source, delay, capacity=16, operations=("read",)):
    os.symlink(source, root / "objects")
    store = MockStore(root, capacity=capacity, **dict.fromkeys(operations, delay))
    with contextlib.closing(store):
        yield SimpleNamespace(path=store.path, served=lambda: store.served)


@contextlib.contextmanager
def gluster(root, source, delay):
    with Gluster(root) as server:
        server.mount(root / "upload")
        with ThreadPoolExecutor(8) as pool:
            shutil.copytree(
                source,
                root / "upload",
                dirs_exist_ok=True,
                copy_function=lambda *ends: pool.submit(shutil.copyfile, *ends),
            )
        with delaying_proxy(server.port, delay) as (server.port, served):
            server.mount(root / "store")
            yield SimpleNamespace(path=root / "store", served=served)


@contextlib.contextmanager
def s3(root, source, delay):
    with S3(root) as server:
        server.upload(source)
        with delaying_proxy(server.port, delay) as (server.port, served):
            # Listings last, so that an open costs no request, as users set it for a dataset.
            options = ["--read-only", "--dir-cache-time=1h", "--use-server-modtime"]
            server.mount(root / "store", *options)

            @contextlib.contextmanager
            def own_cache():
                cache = ["--vfs-cache-mode=full", f"--cache-dir={root}/rclone-cache"]
                process = server.mount(root / "own", *options, *cache)
                yield root / "own"
                process.terminate()
                process.wait()

            yield SimpleNamespace(path=root / "store", served=served, own_cache=own_cache)


STORES = {
    "mock": mock,
    "mock-wide": partial(mock, capacity=0),
    "mock-all": partial(mock, capacity=0, operations=("getattr", "open", "read", "flush")),
    "gluster": gluster,
    "s3": s3,
}
