"""Numbers and small structs arrive whole, whichever registers carry them."""

import importlib.util
import random

import cffi
import pytest

import tfptr
from tests.compiling import extension

NUMBERS = ["int8_t", "uint16_t", "int", "int64_t", "float", "double"]
choose = random.Random(0)
SIGNATURES = [["double"] * 8, ["float"] * 9, ["int8_t"] * 16, ["int"] * 17]
SIGNATURES += [choose.choices(NUMBERS, k=count) for count in range(1, 19)]
STRUCTS = [[one, other] for one in NUMBERS for other in NUMBERS]
STRUCTS += [["double"], ["int8_t"] * 3, ["int"] * 3, ["float"] * 3, ["double"] * 3, ["int64_t"] * 3]
STRUCTS += [["float"], ["float"] * 4, ["double", "float", "float"], ["uint16_t"] * 7]
# What comes before a struct argument, so that it gets the last registers, or too few, or none.
LEADS = [[], *(["int"] * count for count in (4, 5, 6, 7)), ["double"] * 6, ["float"] * 7]
TAKERS = [(number, choose.choice(LEADS)) for number in range(len(STRUCTS))]
TAKERS += [(STRUCTS.index([each] * 2), lead) for each in ("int64_t", "double") for lead in LEADS]

# cffi is not told of the integer, which moves the struct to the other bank of registers.
PARTIAL = "struct partial { double seen; %s }; struct partial make_partial(void)"


def listed(types, end):
    return end.join(f"{each} a{index}" for index, each in enumerate(types))


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    types, functions = [], []
    for number, each in enumerate(SIGNATURES):
        total = " + ".join(f"{index + 1}. * a{index}" for index in range(len(each)))
        functions.append((f"{each[0]} first{number}({listed(each, ', ')})", "a0"))
        functions.append((f"double weigh{number}({listed(each, ', ')})", total))
    for number, each in enumerate(STRUCTS):
        types.append(f"struct s{number} {{ {listed(each, '; ')}; }};")
        values = ", ".join(f"a{index}" for index in range(len(each)))
        made = f"(struct s{number}){{{values}}}"
        functions.append((f"struct s{number} make{number}({listed(each, ', ')})", made))
    for index, (number, lead) in enumerate(TAKERS):
        struct = f"struct s{number}"
        parameters = [f"{each} a{i}" for i, each in enumerate(lead)]
        parameters += [f"{struct} s", "int whole", "double real", f"{struct} t"][: 3 + index % 2]
        terms = [f"a{i}" for i in range(len(lead))] + ["whole", "real"]
        terms += [f"{s}.a{i}" for s in "st"[: 1 + index % 2] for i in range(len(STRUCTS[number]))]
        total = " + ".join(f"{weight}. * {term}" for weight, term in enumerate(terms, 1))
        functions.append((f"double take{index}({', '.join(parameters)})", total))
    builder = cffi.FFI()
    builder.cdef("".join([*types, *(f"{head};" for head, _ in functions), PARTIAL % "...;", ";"]))
    bodies = [f"{head} {{ return {result}; }}" for head, result in functions]
    partial = PARTIAL.replace("double", "long long hidden; double") % ""
    source = "\n".join([*types, *bodies, partial, "{ return (struct partial){1, 2.5}; }"])
    path = extension(builder, "_conventions", source, tmp_path_factory.mktemp("conventions"))
    spec = importlib.util.spec_from_file_location("_conventions", path)
    module = importlib.util.module_from_spec(spec)
    return tfptr.Library(module.ffi, module.lib)


def values_for(types):
    return [
        index + 0.5 if each in ("float", "double") else 60000 if each[0] == "u" else -index - 1
        for index, each in enumerate(types)
    ]


def test_any_mix_of_arguments(c):
    for number, types in enumerate(SIGNATURES):
        values = values_for(types)
        total = sum(weight * value for weight, value in enumerate(values, 1))
        assert getattr(c, f"first{number}")(*values) == values[0], types
        assert getattr(c, f"weigh{number}")(*values) == total, types


def test_any_struct_as_a_result(c):
    for number, types in enumerate(STRUCTS):
        made = getattr(c, f"make{number}")(*values_for(types))
        assert [getattr(made, f"a{i}")() for i in range(len(types))] == values_for(types), types
    assert c.make_partial().seen() == 2.5


def test_any_struct_as_an_argument(c):
    for index, (number, lead) in enumerate(TAKERS):
        members, take = values_for(STRUCTS[number]), getattr(c, f"take{index}")
        struct = getattr(c, f"make{number}")(*members)
        terms = [*values_for(lead), 7, 0.25, *members * (1 + index % 2)]
        total = sum(weight * term for weight, term in enumerate(terms, 1))
        for second in struct, members:  # a list sends the whole call through cffi
            arguments = *values_for(lead), struct, 7, 0.25, *[second] * (index % 2)
            assert take(*arguments) == total, (STRUCTS[number], lead)
