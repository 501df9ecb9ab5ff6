"""Builds and runs C programs against the runtime, which is compiled once per configuration."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CSRC = ROOT / "csrc"
CC = os.environ.get("CC", "cc")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
CONFIGURATIONS = {
    "plain": "-O2",
    "asan": "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    "tsan": "-O1 -fsanitize=thread -DCHECK_UNDER_TSAN",
}
CHECKER_OPTIONS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1",
    "TSAN_OPTIONS": "allocator_may_return_null=1 halt_on_error=1 atexit_sleep_ms=0",
}


def attempt(*command, env=None, timeout=300, **options):
    """Runs a command, without any sanitizer that was preloaded for Python's sake."""
    inherited = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run(
        [str(each) for each in command],
        env={**inherited, **CHECKER_OPTIONS, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
        **options,
    )


def run(*command, **options):
    """The output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, (
        f"{shlex.join(result.args)}: status {result.returncode}\n{result.stdout}"
    )
    return result.stdout


@dataclass
class Build:
    """One configuration, and the folder for its objects and programs."""

    folder: Path
    flags: str
    cc: str = CC
    emulator: tuple = ()

    def compile(self, output, *arguments):
        self.folder.mkdir(parents=True, exist_ok=True)
        # Valgrind cannot read the newer debugging format as clang writes it.
        common = ["-std=c11", "-gdwarf-4", "-pthread", f"-I{CSRC}", f"-I{HERE}", *WARNINGS]
        run(*self.cc.split(), *common, *self.flags.split(), *arguments, "-o", self.folder / output)
        return self.folder / output

    @cached_property
    def runtime(self):
        return self.compile("tfptr.o", "-c", CSRC / "tfptr.c")

    @cached_property
    def harness(self):
        return self.compile("check.o", "-D_GNU_SOURCE", "-c", HERE / "check.c")

    def program(self, source, *extra):
        """The command that runs `source`, linked with the runtime and the harness."""
        name, linking = source.stem, ["-Wl,--wrap=pthread_create", "-ldl", "-lrt"]
        if "mingw" in self.cc:
            name, linking = f"{name}.exe", ["-Wl,--wrap=__imp_CreateThread", "-static"]
            linking += ["-lws2_32", "-lbcrypt", "-lntdll"]
        objects = [self.runtime, self.harness, *linking]
        program = self.compile(name, "-D_GNU_SOURCE", source, *extra, *objects)
        return [*self.launcher, *self.emulator, program]

    @cached_property
    def launcher(self):
        """Older sanitizers crash under the address randomisation of newer kernels."""
        fixed_addresses = ["setarch", os.uname().machine, "-R"]
        wanted = "-fsanitize" in self.flags and shutil.which("setarch")
        return (
            fixed_addresses if wanted and not attempt(*fixed_addresses, "true").returncode else []
        )

    @cached_property
    def problem(self):
        """Why this machine cannot build and run even an empty program this way, or None."""
        source = self.folder / "empty.c"
        self.folder.mkdir(parents=True, exist_ok=True)
        source.write_text("int main(void) { return 0; }\n")
        try:
            run(*self.launcher, self.compile("empty", source))
        except (AssertionError, FileNotFoundError) as error:
            return str(error)
        return None
