"""Real servers for tests, on loopback only."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

LOOPBACK = "127.0.0.1"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until(ready, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


@contextmanager
def running(arguments, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen([str(each) for each in arguments], stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def dask_scheduler(folder):
    """Yields its scheduler file."""
    file = folder / "scheduler.json"
    options = ["--host", LOOPBACK, "--port", 0, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    with running(
        [sys.executable, "-m", "dask", "scheduler", *options, "--scheduler-file", file],
        folder / "scheduler.log",
    ):
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        yield file


def dask_worker(file, name, **options):
    arguments = [
        "--scheduler-file",
        file,
        "--name",
        name,
        "--nthreads",
        1,
        "--no-nanny",
        "--local-directory",
        file.parent,
    ]
    loopback = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    return running(
        [sys.executable, "-m", "dask", "worker", *arguments, *loopback],
        file.with_name(f"{name}.log"),
        **options,
    )


@contextmanager
def seaweedfs(weed, folder):
    """Yields the environment variables that reach its S3 port."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = {
        "dir": folder,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "s3.ip.bind": LOOPBACK,
        "s3.config": folder / "s3.json",
    }
    options |= {
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "s3.port.iceberg": 0,
        **ports,
    }

    def listening():
        with suppress(OSError), socket.create_connection((LOOPBACK, ports["s3.port"]), 1):
            return True

    with running(
        [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())],
        folder / "weed.log",
        cwd=folder,
    ):
        wait_until(listening, "SeaweedFS")
        yield {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
