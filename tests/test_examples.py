import random
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "contents",
    [b"", b"text\r\n" * 1000, random.Random(0).randbytes(5_000_000)],
    ids=["empty", "text", "random"],
)
def test_quickstart_takes_any_file(run_python, tmp_path, contents):
    path = tmp_path / "a fïle.bin"
    path.write_bytes(contents)
    output = run_python(None, "examples/quickstart.py", path)
    assert f"compressed {len(contents)} bytes" in output
    assert "shares the pointer's memory: True" in output
    assert "past the limit: cannot allocate" in output
    assert "decompresses to the file: True" in output
    assert "after dropping the array: 0 live bytes, 0 pinned" in output
    assert "use after close: this BytePointer is null" in output


def test_quickstart_names_a_missing_file(request):
    command = [sys.executable, "-m", "examples.quickstart", "absent.txt"]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert result.returncode == 2
    assert "cannot read absent.txt: No such file" in result.stderr
