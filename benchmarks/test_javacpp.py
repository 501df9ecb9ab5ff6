"""Beside real JavaCPP, from Maven Central, without the check of physical memory that it makes by
default at each allocation, and tfptr does not."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import tfptr
from benchmarks.harness import row, rows

SECTION = "Beside JavaCPP"
JAVACPP = "org.bytedeco:javacpp:1.5.14"
PEER = "JavaCPP"
CONTENDERS = ["tfptr", PEER]
SOURCES = Path(__file__).with_name("javacpp")
BUILD = Path("build/javacpp").resolve()
CLASSPATH = f"{BUILD}:{BUILD}/*"

CHURN = """
import gc, time, tfptr
gc.disable()
start = time.perf_counter()
for _ in range(200):
    tfptr.BytePointer.uninitialized(64 << 20).fill(1)
print("churn", time.perf_counter() - start)
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print("churn_peak", int(status["VmHWM"].split()[0]) * 1024)
"""


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@cache
def build():
    for artifact in (JAVACPP, f"{JAVACPP}:jar:linux-x86_64"):
        output_of(
            "mvn", "-q", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={BUILD}"
        )
    output_of("javac", "-cp", CLASSPATH, "-d", BUILD, SOURCES / "Bench.java")
    builder = ["java", "-cp", CLASSPATH, "org.bytedeco.javacpp.tools.Builder"]
    output_of(*builder, "-cp", BUILD, f"-Dplatform.includepath={SOURCES}", "Bench")


@cache
def samples(contender, jobs):
    if contender == "tfptr":
        command = [sys.executable, "-c", CHURN]
    else:
        if not all(map(shutil.which, ["javac", "mvn", "g++"])):
            pytest.skip("needs a JDK, Maven and g++")
        build()
        cache_folder = f"-Dorg.bytedeco.javacpp.cachedir={BUILD}/cache"
        unchecked = "-Dorg.bytedeco.javacpp.maxPhysicalBytes=0"
        command = ["java", "-cp", CLASSPATH, cache_folder, unchecked, "Bench", jobs]
    lines = [line.split() for line in output_of(*command).splitlines()]
    return {name: [float(each) for each in figures] for name, *figures in lines}


def replay(measure, figures, unit="s"):
    measure.reported(iter(figures).__next__, len(figures), unit)


def case(work, goals, job, statement, per=1):
    return SECTION, work, CONTENDERS, goals, (job, statement, per)


@rows(
    case("allocate and close 64 bytes", {PEER: 1}, "close", "BytePointer(64).close()"),
    case(
        "1,000 allocations in a scope, each",
        {PEER: 1},
        "scope",
        "with PointerScope():\n for _ in range(1000): BytePointer(64)",
        1000,
    ),
    case(
        "`Attrs` with its four chained setters",
        {PEER: 1},
        "attrs",
        "Attrs().Capacity(8).Container('box').SharedName('name').Shapes([[-1], [3, -1]])",
    ),
    case(
        "`newBufferFromString` of 1 KiB, then `delete`",
        {PEER: 1},
        "buffer",
        "TF_Buffer.newBufferFromString(kibibyte).delete()",
    ),
    case(
        "`DeviceVector` of 1,000: bulk put",
        {PEER: 1},
        "vector_put",
        "vector.put(backwards); vector.put(devices)",  # so that every element changes
        2,
    ),
    case("`DeviceVector` of 1,000: bulk get", {PEER: 1}, "vector_get", "vector.get()"),
    case("read one float", None, "get", "floats.get(500)"),
)
def test_small_jobs(contender, case, measure):
    job, statement, per = case
    if contender != "tfptr":
        replay(measure, samples(contender, "small")[job])
        return
    devices = [tfptr.Device(f"/cpu:{number}", "CPU", 0) for number in range(1000)]
    names = {
        **vars(tfptr),
        "Attrs": tfptr.PaddingFIFOQueue.Attrs,
        "kibibyte": bytes(1024),
        "floats": tfptr.FloatPointer(1000),
        "devices": devices,
        "backwards": devices[::-1],
        "vector": tfptr.DeviceVector(devices),
    }
    measure.statement(statement, names, per=per)


@row(SECTION, "touch and drop 64 MiB, 200 times", CONTENDERS, {PEER: 10})
def test_churn(contender, measure):
    replay(measure, samples(contender, "churn")["churn"])


@row(SECTION, "touch and drop 64 MiB, 200 times: peak RSS", CONTENDERS, {PEER: 20})
def test_churn_peak(contender, measure):
    replay(measure, samples(contender, "churn")["churn_peak"], "B")
