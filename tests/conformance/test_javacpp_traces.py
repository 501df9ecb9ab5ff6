"""Replays programs recorded from JavaCPP 1.5.14, one scenario to a line of the data file.

A step constructs (`new`), calls a static method (`static`) or calls a method of an earlier result
(`on`). It may name its result (`as`) and say what must hold of it (`expect`).
"""

import json
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path

import pytest

import tfptr

LINES = Path(__file__).with_name("javacpp-traces.jsonl").read_text(encoding="utf-8").splitlines()
SCENARIOS = {scenario["name"]: scenario["steps"] for scenario in map(json.loads, LINES)}

EXCEPTIONS = {
    "IllegalArgumentException": ValueError,
    "NumberFormatException": ValueError,
    "OutOfRange": IndexError,
    "NullPointerException": tfptr.NullPointerError,
    "OutOfMemoryError": MemoryError,
}


def typed(value):
    """Makes == tell 1 from 1.0 and True."""
    return [typed(each) for each in value] if isinstance(value, list) else (type(value), value)


class Replay:
    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.named = {}
        self.results = []  # Java's collector had not run, so nothing may be dropped
        self.totals = {
            "totalBytes": tfptr.Pointer.totalBytes(),
            "totalCount": tfptr.Pointer.totalCount(),
        }

    def value(self, encoded):
        match encoded:
            case list():
                return [self.value(each) for each in encoded]
            case {"var": name}:
                return self.named[name]
            case {"class": name}:
                return attrgetter(name)(tfptr)
            case {"hex": digits}:
                return bytes.fromhex(digits)
            case {"buffer": digits}:
                return bytearray.fromhex(digits)
        return encoded

    def callee(self, step):
        if "on" in step:
            return getattr(self.named[step["on"]], step["call"])
        return attrgetter(step.get("new") or f"{step['static']}.{step['call']}")(tfptr)

    def run(self, step):
        expected = step.get("expect", {})
        arguments = self.value(step.get("args", []))
        if "raises" in expected:
            with pytest.raises(EXCEPTIONS[expected["raises"]]) as raised:
                self.callee(step)(*arguments)
            assert isinstance(raised.value, tfptr.Error)
            return
        result = self.callee(step)(*arguments)
        self.results.append(result)
        if step.get("new") == "PointerScope":
            self.cleanup.callback(result.close)
        self.check(expected, result, step, arguments)
        if "as" in step:
            self.named[step["as"]] = result

    def check(self, expected, result, step, arguments):
        for kind, wanted in expected.items():
            match kind:
                case "value":
                    assert typed(result) == typed(self.value(wanted)), step
                case "filled":
                    assert typed(arguments[0]) == typed(self.value(wanted)), step
                case "null":
                    assert result is None, step
                case "same":
                    assert result is self.named[wanted], step
                case "type":
                    assert isinstance(result, attrgetter(wanted)(tfptr)), step
                case "address":
                    assert result.address() - self.named[wanted[0]].address() == wanted[1], step
                case "sign":
                    assert min(max(result, -1), 1) == wanted, step
                case "delta":
                    assert result - self.totals[step["call"]] == wanted, step
                case "items":
                    for item_expected, item in zip(wanted, result, strict=True):
                        self.check(item_expected, item, step, arguments)
                case _:
                    pytest.fail(f"unknown expectation {kind!r}")


def test_every_scenario_is_here():
    assert len(SCENARIOS) == 323


@pytest.mark.parametrize("name", SCENARIOS)
def test_matches_javacpp(name):
    with ExitStack() as cleanup:
        replay = Replay(cleanup)
        for step in SCENARIOS[name]:
            replay.run(step)
