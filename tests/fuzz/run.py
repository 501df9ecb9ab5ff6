"""Fuzzes each target with libFuzzer, ASan and UBSan: python -m tests.fuzz.run [SECONDS] [--keep].

A target's corpus is the .hex file beside it, one input a line. The tests replay it. An input that
fails is saved in build/fuzz; once the fault is fixed, add it to the corpus.
"""

import argparse
import shutil
import subprocess
from pathlib import Path

from tests.c.toolchain import CONFIGURATIONS, ROOT, Build, run

HERE = Path(__file__).resolve().parent
TARGETS = sorted(HERE.glob("fuzz_*.c"))
MAX_LENGTH = 512


def fuzzing_build(folder):
    return Build(folder, f"{CONFIGURATIONS['asan']} -fsanitize=fuzzer-no-link", cc="clang")


def prepare(build, target):
    """The fuzzer's command, and a folder that holds the target's corpus."""
    command = build.program(target, "-fsanitize=fuzzer")
    corpus = build.folder / f"{target.stem}.corpus"
    corpus.mkdir(exist_ok=True)
    for number, line in enumerate(target.with_suffix(".hex").read_text().split()):
        (corpus / f"seed-{number}").write_bytes(bytes.fromhex(line))
    return [*command, f"-max_len={MAX_LENGTH}", f"-artifact_prefix={build.folder}/"], corpus


def keep(command, corpus, target):
    """Replaces the committed corpus with a few inputs that reach every edge that was found."""
    least = corpus.with_suffix(".least")
    shutil.rmtree(least, ignore_errors=True)
    least.mkdir()
    run(*command, "-set_cover_merge=1", "-use_counters=0", least, corpus)
    lines = sorted(path.read_bytes().hex() for path in least.iterdir())
    target.with_suffix(".hex").write_text("".join(f"{line}\n" for line in lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int, nargs="?", default=300, help="for each target")
    parser.add_argument("--keep", action="store_true", help=keep.__doc__)
    arguments = parser.parse_args()
    build = fuzzing_build(ROOT / "build" / "fuzz")
    if build.problem:
        raise SystemExit(f"Fuzzing needs clang and its sanitizers: {build.problem}")
    for target in TARGETS:
        command, corpus = prepare(build, target)
        if subprocess.call([*command, f"-max_total_time={max(arguments.seconds, 1)}", corpus]):
            raise SystemExit(f"{target.name} found a fault")
        if arguments.keep:
            keep(command, corpus, target)


if __name__ == "__main__":
    main()
