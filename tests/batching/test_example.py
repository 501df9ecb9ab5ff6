"""examples/batching.py, as a program."""

import os
import threading

import pytest


@pytest.mark.parametrize(
    ("contents", "rows", "tokens"),
    [
        (b"", 0, 0),
        (b"a b\r\n\n\xff, c", 2, 5),
        (b"a line\n" * 5000 + b"x " * 300_000, 5001, 10_512),
    ],
    ids=["empty", "odd", "long"],
)
def test_the_example_tokenises_any_file(run_python, tmp_path, contents, rows, tokens):
    path = tmp_path / "lines.txt"
    path.write_bytes(contents)
    output = run_python(None, "examples/batching.py", path, "--processes", 3)
    assert f"100% of lines.txt, {rows} lines\n" in output and f"\n{tokens} tokens, padded" in output


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_the_example_reads_a_pipe(run_python, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=("a b\n" * 50_000,), daemon=True).start()
    output = run_python(None, "examples/batching.py", path, "--processes", 2)
    assert "100% of pipe, 50000 lines\n" in output


@pytest.mark.parametrize(
    ("contents", "summary"),
    [
        (b"", "0 lines in 0 batches"),
        (
            b"caf\xe9\r\n\n\0last",
            "3 lines in 1 batches, from 4 threads\n9 bytes of text, padded to 15",
        ),
        (b"a line\n" * 5000 + b"x" * 300_000, "5001 lines in 157 batches"),
    ],
    ids=["empty", "odd", "long"],
)
def test_its_threads_take_any_file(run_python, tmp_path, contents, summary):
    path = tmp_path / "lines.txt"
    path.write_bytes(contents)
    output = run_python(None, "examples/batching.py", path)
    assert output.startswith(summary)
    assert "lines/s" in output
    assert ("peak: 0 bytes" in output) == (not contents)
