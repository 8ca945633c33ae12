"""SeaweedFS's S3 service on loopback, and rclone's mounts of its one bucket."""

import contextlib
import json
import subprocess
from http.client import HTTPConnection
from pathlib import Path

from harness._servers import Servers, await_listener, free_ports
from harness.mount import REPO, is_mountpoint, wait_until

PROGRAMS = REPO / "build-vendor/s3/bin"
BUCKET, KEY = "store:bucket", "for-tests"


def has_room(master_port):
    with contextlib.closing(HTTPConnection("127.0.0.1", master_port)) as master:
        master.request("GET", "/dir/status")
        return json.load(master.getresponse())["Topology"]["Max"]


class S3(Servers):
    """Clients connect to `port`, which may be changed to that of a proxy."""

    def _start_server(self):
        services = ("s3", "master", "volume", "filer")
        names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port, data = ports["s3.port"], self.root / "seaweed"
        data.mkdir()
        options = [f"-{name}={port}" for name, port in ports.items()]
        options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0"]
        options += ["-master.telemetry=false", "-master.peers=none", "-volume.max=64"]
        options += ["-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"]
        options += [f"-{service}.localSocket={data / service}" for service in ("s3", "filer")]
        settings = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": KEY, "HOME": data}
        # By default SeaweedFS adds seven volumes at a time, and pauses after the first.
        settings["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        for service in services:
            socket = Path(f"/tmp/seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock")
            self.callback(socket.unlink, missing_ok=True)
        command = [PROGRAMS / "weed", "server", f"-dir={data}", *options]
        self.start("seaweed", *command, cwd=data, env=settings)
        await_listener(self.port, "SeaweedFS")
        wait_until(lambda: has_room(ports["master.port"]), "its volume server")
        self.rclone("mkdir", BUCKET)

    def _environment(self):
        """rclone's whole environment: the user's credentials, proxy and endpoints stay out."""
        remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENV_AUTH": "false"}
        remote["ACCESS_KEY_ID"] = remote["SECRET_ACCESS_KEY"] = KEY
        remote["ENDPOINT"] = f"http://127.0.0.1:{self.port}"
        settings = {f"RCLONE_CONFIG_STORE_{key}": value for key, value in remote.items()}
        return {**settings, "RCLONE_CONFIG": "", "HOME": self.root, "PATH": "/usr/bin:/bin"}

    def rclone(self, *args):
        subprocess.run([PROGRAMS / "rclone", "-q", *args], env=self._environment(), check=True)

    def upload(self, directory):
        self.rclone("copy", "--ignore-times", "--transfers=16", directory, BUCKET)

    def mount(self, path, *options):
        """Returns rclone's process, which unmounts when it is terminated."""
        path.mkdir(exist_ok=True)
        command = [PROGRAMS / "rclone", "mount", BUCKET, path, "--allow-other", *options]
        process = self.start(path.name, *command, env=self._environment())
        wait_until(lambda: is_mountpoint(path), "rclone")
        return process
