"""Makes the hosts, runs pipeline.py on one of them, and removes them. Start it with scripts/check-hosts."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

# These exist only on a bridge between the namespaces, which has no route to anywhere else.
ADDRESSES = {name: f"10.77.0.{n}" for n, name in enumerate(("storage", "scheduler", "steady", "lost"), 1)}
SECONDS = float(os.environ.get("TABERO_LAKE_HOSTS_SECONDS", 600))


def ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


def main() -> int:
    weed = os.environ.get("TABERO_LAKE_WEED") or shutil.which("weed")
    if not weed or not shutil.which("ip"):
        print("Skipped: this needs iproute2, and SeaweedFS on PATH or in TABERO_LAKE_WEED.")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prefix = f"tabero-{os.getpid()}-"
    switch = f"{prefix}switch"
    with ExitStack() as stack:
        try:
            for name in ("switch", *ADDRESSES):
                ip("netns", "add", prefix + name)
                stack.callback(ip, "netns", "delete", prefix + name)
            ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        except subprocess.CalledProcessError as error:
            print(f"Skipped: cannot make network namespaces here ({error.stderr.decode().strip()}).")
            return 0
        for name, address in ADDRESSES.items():
            host = prefix + name
            ip("-n", switch, "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", host)
            ip("-n", switch, "link", "set", name, "master", "bridge0", "up")
            ip("-n", host, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", host, "link", "set", device, "up")

        folder = stack.enter_context(tempfile.TemporaryDirectory())
        script = Path(__file__).with_name("pipeline.py")
        command = ["ip", "netns", "exec", f"{prefix}storage", sys.executable, script, prefix, folder, weed]
        # A process group of its own, so that all that it starts can be ended with it.
        check = subprocess.Popen(command, process_group=0)
        try:
            return check.wait(SECONDS)
        except subprocess.TimeoutExpired:
            print(f"Failed: not done in {SECONDS:g} s; on a busy machine, raise TABERO_LAKE_HOSTS_SECONDS.")
            return 1
        finally:
            with suppress(ProcessLookupError):
                os.killpg(check.pid, signal.SIGKILL)
            check.wait()


if __name__ == "__main__":
    sys.exit(main())
