import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def test_a_stock_server_in_a_loopback_only_namespace(request, models):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace here")
    script = Path(__file__).with_name("remote_client.py")
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    result = subprocess.run(
        [*ISOLATED, sys.executable, script, models / "defaults"],
        env={**env, "PYTHONPATH": str(request.config.rootpath)},
        capture_output=True,
        text=True,
        timeout=180,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines() == [
        "/job:worker/replica:0/task:0/device:CPU:0 /job:worker/replica:0/task:1/device:CPU:0",
        "[[1, 0], [2, 3]]",
        "[3.0, 6.0]",
        "a dead server hangs nothing",
    ]
