"""A scope takes only what is made inside its block."""

import asyncio
import contextvars
import threading
from contextlib import ExitStack, asynccontextmanager, contextmanager

import pytest

from tests.support import Ledger, collector_off
from tfptr import IntPointer, PointerScope, TF_Buffer, unscoped


def are_null(*pointers):
    return [pointer.isNull() for pointer in pointers]


def test_unscoped_hides_every_enclosing_scope():
    with PointerScope() as outer, PointerScope() as inner:
        with unscoped():
            assert PointerScope.getInnerScope() is None
            kept, buffer = IntPointer([7]), TF_Buffer.newBufferFromString(b"abc")
        taken = IntPointer(1)
        assert (len(outer), len(inner)) == (0, 1)
    assert taken.isNull() and kept.get() == 7 and bytes(buffer) == b"abc"
    assert kept.referenceCount() == 0


def test_a_scope_inside_unscoped_takes_its_own_and_passes_nothing_out():
    with PointerScope() as outer:
        with unscoped(), PointerScope(IntPointer) as inner:
            taken, kept, other = IntPointer(1), inner.keep(IntPointer(1)), TF_Buffer()
        assert len(outer) == 0
    assert are_null(taken, kept, other) == [True, False, False]


def test_unscoped_ends_on_an_exception_and_nests():
    with PointerScope() as scope:
        with pytest.raises(KeyError), unscoped():
            with unscoped():
                pass
            IntPointer(1)
            raise KeyError
        IntPointer(1)
        assert len(scope) == 1


def test_attach_still_works_inside_unscoped():
    with PointerScope() as scope, unscoped():
        pointer = IntPointer(1)
        scope.attach(pointer)
    assert pointer.isNull()


def rows(made):
    with PointerScope():
        for index in range(3):
            made.append(IntPointer([index]))
            yield index


def delegating(made):
    yield from rows(made)


@contextmanager
def scope_manager():
    with PointerScope() as scope:
        yield scope


def through_a_manager(made):
    with scope_manager():
        for index in range(3):
            made.append(IntPointer([index]))
            yield index


def through_a_stack(made):
    with ExitStack() as stack:
        stack.enter_context(PointerScope())
        for index in range(3):
            made.append(IntPointer([index]))
            yield index


GENERATORS = [rows, delegating, through_a_manager, through_a_stack]


@pytest.mark.parametrize("generate", GENERATORS)
def test_a_generator_s_scope_takes_its_own_pointers_and_not_its_consumer_s(generate):
    its = []
    mine = [IntPointer([index]) for index in generate(its)]
    assert [each.get() for each in mine] == [0, 1, 2] and are_null(*its) == [True] * 3


@pytest.mark.parametrize("generate", GENERATORS)
def test_a_suspended_generator_s_scope_holds_nothing_back(generate):
    its = []
    generator = generate(its)
    next(generator)
    ledger = Ledger()
    IntPointer(1000)
    assert ledger.settled and PointerScope.getInnerScope() is None
    with PointerScope() as scope:
        mine = IntPointer(1)
        next(generator)
        assert len(scope) == 1
    assert are_null(mine, *its) == [True, False, False]
    generator.close()
    assert are_null(*its) == [True, True]


def test_interleaved_generators_keep_their_pointers_apart():
    firsts, seconds = [], []
    first, second = rows(firsts), rows(seconds)
    for _ in range(2):
        next(first), next(second)
    first.close()
    assert are_null(*firsts, *seconds) == [True, True, False, False]
    del second
    assert are_null(*seconds) == [True, True]


def test_a_generator_with_no_scope_uses_its_consumer_s():
    with PointerScope():
        made = list(IntPointer(1) for _ in range(2))  # noqa: C400
    assert are_null(*made) == [True, True]


def test_a_suspended_generator_s_unscoped_does_not_reach_its_consumer():
    def cached():
        with unscoped():
            while True:
                yield IntPointer(1)

    with PointerScope():
        generator = cached()
        first, mine, second = next(generator), IntPointer(1), next(generator)
    assert are_null(first, mine, second) == [False, True, False]


def test_a_context_manager_s_scope_covers_its_caller_s_block():
    with scope_manager() as scope:
        pointer = IntPointer(1)
        assert PointerScope.getInnerScope() is scope
    assert pointer.isNull()


async def async_rows(made):
    with PointerScope():
        for index in range(3):
            await asyncio.sleep(0)
            made.append(IntPointer([index]))
            yield index


def test_an_async_generator_s_scope_takes_nothing_of_its_consumer_s():
    async def consume():
        return [IntPointer([index]) async for index in async_rows(its)]

    its = []
    mine = asyncio.run(consume())
    assert [each.get() for each in mine] == [0, 1, 2] and are_null(*its) == [True] * 3


def test_an_async_context_manager_s_scope_covers_its_caller_s_block_and_no_other_task():
    @asynccontextmanager
    async def manager():
        with PointerScope():
            yield

    async def other():
        return IntPointer(1)

    async def main():
        async with manager():
            theirs = await asyncio.create_task(other())
            return IntPointer(1), theirs

    assert are_null(*asyncio.run(main())) == [True, False]


def test_a_scope_takes_nothing_from_a_thread_that_has_its_context():
    made = []
    with PointerScope():
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(lambda: made.append(IntPointer(1)),))
        thread.start()
        thread.join()
    assert are_null(*made) == [False]


def test_a_scope_that_no_one_refers_to_takes_nothing():
    with collector_off():
        scope = PointerScope()
        earlier = IntPointer([7])
        del scope
        ledger = Ledger()
        IntPointer(1000)
        assert ledger.settled and PointerScope.getInnerScope() is None
        assert earlier.get() == 7 and earlier.referenceCount() == 0


def test_a_pointer_that_is_attached_twice_is_one_member():
    with PointerScope() as scope:
        pointer = IntPointer(1)
        assert len(scope.attach(pointer)) == 1 and pointer.referenceCount() == 2
