"""State machines that run tfptr beside plain Python models, comparing them after every step."""

from dataclasses import dataclass, field

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.support import Freed, Ledger, churn, foreign
from tfptr import (
    Arena,
    BoundsError,
    BytePointer,
    Device,
    DeviceVector,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
    PointerScope,
    TensorHandle,
    TF_Operation,
    TF_Output,
)
from tfptr import TensorHandleTF_OutputPairVector as Feeds

picks = st.integers(0, 99)
small = st.integers(-2, 9)
slots = st.integers(0, 2)


def pick(items, number):
    return items[number % len(items)]


@dataclass(eq=False)
class Block:
    contents: bytearray
    count: int = 0
    open: bool = True
    in_arena: bool = False
    freed: Freed | None = None


@dataclass(eq=False)
class Alias:
    real: BytePointer
    block: Block
    offset: int = 0
    borrowed: bool = False  # read from a field: it pins, and shares no count

    @property
    def usable(self):
        return self.borrowed or self.block.open


@dataclass
class Scope:
    real: PointerScope
    members: list = field(default_factory=list)


class Pointers(RuleBasedStateMachine):
    """Owners, casts, views, stored pointers, scopes and an arena."""

    def __init__(self):
        super().__init__()
        self.table, self.arena = PointerPointer(bytearray(24)), Arena()
        self.ledger = Ledger()
        self.blocks, self.aliases, self.views, self.scopes = [], [], [], []
        self.stored = [None] * 3

    def teardown(self):
        while self.scopes:
            self.close_scope()
        self.aliases.clear()
        self.views.clear()

        self.arena.close()
        self.table.close()
        assert self.ledger.settled

    def release(self, block):
        block.count -= 1
        block.open = block.open and block.count > 0

    has_aliases = precondition(lambda self: self.aliases)

    @rule(size=st.sampled_from([1, 8, 2000]), source=st.sampled_from(["new", "adopted", "arena"]))
    def allocate(self, size, source):
        block = Block(bytearray(size), in_arena=source == "arena")
        if source == "adopted":
            block.freed = Freed(size)
            real = BytePointer.adopt(foreign(size), size, block.freed)
        else:
            real = self.arena.allocate(BytePointer, size) if block.in_arena else BytePointer(size)
        if self.scopes and not block.in_arena:
            block.count = 1
            self.scopes[-1].members.append(block)
        self.blocks.append(block)
        self.aliases.append(Alias(real, block))

    @has_aliases
    @rule(which=picks, steps=small)
    def cast(self, which, steps):
        alias = pick(self.aliases, which)
        real = alias.real.getPointer(steps) if steps else BytePointer(Pointer(alias.real))
        self.aliases.append(Alias(real, alias.block, alias.offset + steps, alias.borrowed))

    @has_aliases
    @rule(which=picks, index=small, value=st.integers(1, 127), times=st.sampled_from([1, 12]))
    def write(self, which, index, value, times):
        alias = pick(self.aliases, which)
        if alias.usable and 0 <= alias.offset + index < len(alias.block.contents):
            for _ in range(times):
                alias.real.put(index, value)
            alias.block.contents[alias.offset + index] = value
        else:
            with pytest.raises(BoundsError if alias.usable else NullPointerError):
                alias.real.put(index, value)

    def whole(self, alias):
        return alias.real.getPointer(-alias.offset).capacity(len(alias.block.contents))

    @has_aliases
    @rule(which=picks, kind=st.sampled_from(["numpy", "asBuffer"]))
    def view(self, which, kind):
        alias = pick(self.aliases, which)
        if alias.usable:
            self.views.append((getattr(self.whole(alias), kind)(), alias.block))

    @has_aliases
    @rule(which=picks, slot=slots)
    def store(self, which, slot):
        alias = pick(self.aliases, which)
        self.table.put(slot, self.whole(alias) if alias.usable else None)
        self.stored[slot] = alias.block if alias.usable else None

    @rule(source=slots, slot=slots)
    def copy_slot(self, source, slot):
        Pointer.memmove(self.table.getPointer(slot), self.table.getPointer(source), 8)
        self.stored[slot] = self.stored[source]

    @rule(slot=slots)
    def load(self, slot):
        real = self.table.get(BytePointer, slot)
        assert (real is None) == (self.stored[slot] is None)
        if real is not None:
            self.aliases.append(Alias(real, self.stored[slot], borrowed=True))

    @rule(which=picks, is_view=st.booleans())
    def drop(self, which, is_view):
        items = self.views if is_view else self.aliases
        if items:
            del items[which % len(items)]

    @has_aliases
    @rule(which=picks, call=st.sampled_from(["retainReference", "close", "deallocate"]))
    def count(self, which, call):
        alias = pick(self.aliases, which)
        getattr(alias.real, call)()
        if alias.borrowed:
            return
        if call == "retainReference":
            alias.block.count += not alias.block.in_arena
        elif call == "close":
            self.release(alias.block)
        else:
            alias.block.open = False

    @rule()
    def open_scope(self):
        self.scopes.append(Scope(PointerScope()))

    @precondition(lambda self: self.scopes)
    @rule()
    def close_scope(self):
        scope = self.scopes.pop()
        scope.real.close()
        for block in scope.members:
            self.release(block)

    @precondition(lambda self: self.scopes and self.aliases)
    @rule(which=picks)
    def attach_or_keep(self, which):
        alias, scope = pick(self.aliases, which), self.scopes[-1]
        block = alias.block
        if alias.borrowed or block.in_arena or not block.open:
            return
        if block not in scope.members:
            scope.real.attach(alias.real)
            scope.members.append(block)
            block.count += 1
            return
        scope.real.keep(alias.real)
        scope.members.remove(block)
        if len(self.scopes) > 1:
            self.scopes[-2].members.append(block)
        else:
            block.count = max(0, block.count - 1)

    @rule()
    def reset(self):
        self.arena.reset()
        for block in self.blocks:
            block.open = block.open and not block.in_arena

    @invariant()
    def contents_and_liveness_agree(self):
        with PointerScope():
            churn(8)
        for alias in self.aliases:
            block = alias.block
            assert alias.real.isNull() != alias.usable
            counted = block.open and not alias.borrowed and not block.in_arena
            assert alias.real.referenceCount() == (block.count if counted else -1)
            if alias.usable and 0 <= alias.offset < len(block.contents):
                assert alias.real.get() == block.contents[alias.offset]
        for view, block in self.views:
            assert view.tobytes() == block.contents
        for scope in self.scopes:
            assert len(scope.real) == len({block for block in scope.members if block.open})

    @invariant()
    def the_accounting_agrees(self):
        owned = {alias.block for alias in self.aliases if not alias.borrowed}
        owned.update(block for scope in self.scopes for block in scope.members)
        pinned = {alias.block for alias in self.aliases if alias.borrowed}
        pinned.update(self.stored, (block for _, block in self.views))
        counted = [block for block in self.blocks if not block.in_arena]
        for block in counted:
            block.open = block.open and block in owned
            if block.freed is not None:
                assert len(block.freed) == (not block.open and block not in pinned)
        live = [len(block.contents) for block in counted if block.open]
        held = [len(block.contents) for block in counted if not block.open and block in pinned]
        expected, actual = (sum(live), len(live), sum(held), len(held)), self.ledger.change()
        if len(counted) == len(self.blocks):
            assert actual == expected
        else:  # an arena's chunks add bytes, but no count
            assert (
                actual[1] == expected[1] and actual[0] >= expected[0] and actual[2] >= expected[2]
            )


def pointer_to(kind, number):
    return None if number is None else kind(IntPointer([number]))


def number_behind(pointer):
    return None if pointer is None else IntPointer(pointer).get()


numbers = st.none() | st.integers(1, 99)


class Vectors(RuleBasedStateMachine):
    """Both kinds of vector, whose elements are all that keeps their targets alive."""

    def __init__(self):
        super().__init__()
        self.ledger = Ledger()
        self.devices, self.pairs = DeviceVector(), Feeds()
        self.device_model, self.pair_model = [], []
        self.iterator = self.reference = None

    def teardown(self):
        self.devices = self.pairs = self.iterator = self.reference = None
        assert self.ledger.settled

    @rule(number=numbers)
    def push_back(self, number):
        self.devices.push_back(pointer_to(Device, number))
        self.device_model.append(number)

    @precondition(lambda self: self.device_model)
    @rule()
    def pop_back(self):
        assert number_behind(self.devices.pop_back()) == self.device_model.pop()

    @rule(given=st.lists(numbers, max_size=5))
    def replace(self, given):
        self.devices.put(DeviceVector([pointer_to(Device, each) for each in given]))
        self.device_model = given

    @rule(index=small, number=numbers, edit=st.sampled_from(["put", "insert", "erase"]))
    def edit(self, index, number, edit):
        model, device = self.device_model, pointer_to(Device, number)
        if not 0 <= index < len(model) + (edit == "insert"):
            with pytest.raises(BoundsError):
                self.devices.put(index, device)
            return
        at = self.devices.begin()
        for _ in range(index):
            at.increment()
        if edit == "put":
            self.devices.put(index, device)
        else:
            at = self.devices.insert(at, device) if edit == "insert" else self.devices.erase(at)
        model[index : index + (edit != "insert")] = [] if edit == "erase" else [number]
        self.iterator = at, index

    @rule(size=st.integers(0, 9), of_pairs=st.booleans())
    def resize(self, size, of_pairs):
        model = self.pair_model if of_pairs else self.device_model
        (self.pairs if of_pairs else self.devices).resize(size)
        model[:] = model[:size] + [(None, None) if of_pairs else None] * (size - len(model))

    @precondition(lambda self: self.pair_model)
    @rule(which=picks, first=numbers, second=numbers, way=slots)
    def set_pair(self, which, first, second, way):
        index = which % len(self.pair_model)
        handle, operation = pointer_to(TensorHandle, first), pointer_to(TF_Operation, second)
        if way == 0:
            self.pairs.first(index, handle).second(index).oper(operation)
        elif way == 1:
            self.pairs[index] = handle, TF_Output().oper(operation)
        else:
            index = 0
            self.pairs.put([handle], [TF_Output().oper(operation)])
        self.pair_model[index] = first, second
        self.reference = self.pairs.second(index), index

    @rule()
    def move_to_copies(self):
        self.iterator = self.reference = None
        self.devices, self.pairs = DeviceVector().put(self.devices), Feeds().put(self.pairs)

    @invariant()
    def contents_agree(self):
        churn(4)
        assert [*map(number_behind, self.devices)] == self.device_model
        found = [
            (number_behind(first), number_behind(second.oper())) for first, second in self.pairs
        ]
        assert found == self.pair_model

    @invariant()
    def references_are_right_or_stale(self):
        try:
            if self.iterator and self.iterator[1] < len(self.device_model):
                at, index = self.iterator
                assert number_behind(at.get()) == self.device_model[index]
        except NullPointerError:
            self.iterator = None
        if self.reference and not self.reference[0].isNull():
            reference, index = self.reference
            assert number_behind(reference.oper()) == self.pair_model[index][1]

    @invariant()
    def exactly_the_stored_targets_are_pinned(self):
        stored = [*self.device_model, *(each for pair in self.pair_model for each in pair)]
        assert self.ledger.pinned == 4 * sum(each is not None for each in stored)


TestPointers = Pointers.TestCase
TestVectors = Vectors.TestCase
