"""Moves elements from Python's objects into a producer's ring. It is compiled into `transfer`."""

from __future__ import annotations

import _thread
import sys
from typing import TYPE_CHECKING, Any

import cython

from tfptr.batching.arguments import as_timeout
from tfptr.core.c_api import Bytes, Dynamic, call_one, i64
from tfptr.runtime import lib

if TYPE_CHECKING:
    from tfptr.batching.c_types import Offer, OfferPointer, offer_size
    from tfptr.batching.reading import Value
    from tfptr.batching.transfer import QueueBase, read_element, shapes_in

c_put = cython.declare(Dynamic, lib.tfp_py_producer_put)

LONGEST_SEARCHED = 1024  # items of one container among a child's arguments


@cython.no_gc_clear
@cython.cclass
class ProducerBase:
    """The compiled part of `Producer`, which does the waiting and supplies the exceptions."""

    _model = cython.declare(QueueBase, visibility="readonly")  # an empty queue like the real one
    _inlet = cython.declare(Dynamic, visibility="readonly")  # the id by which it finds that
    _resource: Any  # None until it is connected

    if TYPE_CHECKING:

        def _send(self, vals: Any, timeout: Any, many: bool) -> None: ...

    def _open(self, model: QueueBase, inlet: Any) -> None:
        with cython.critical_section(self):
            if self._model is None:
                self._model, self._inlet = model, inlet

    def _connection(self) -> Any:
        with cython.critical_section(self):
            return self._resource

    def _replace(self, old: Any, new: Any) -> None:
        """Unless another thread was first."""
        with cython.critical_section(self):
            if self._resource is old:
                self._resource = new

    def enqueue(self, vals: Any, timeout: Any = None) -> None:
        """Copies one element in, waiting for room. Raises CancelledError if the queue is closed."""
        if timeout is not None:
            as_timeout(timeout)
        with cython.critical_section(self):
            connection = self._resource
        if connection is not None and len(self._model._components) <= 8:
            offer = cython.declare(Offer)
            offer.queue = connection.address
            _values = read_element(self._model, vals, offer.tensors)
            if cython.cast(i64, call_one(c_put, cython.cast(i64, cython.address(offer)))) > 0:
                return
        self._send(vals, timeout, False)


@cython.final
@cython.cclass
class Sending:
    """An enqueue in progress. Its count of what got in is right whenever a signal handler runs."""

    model: QueueBase
    room: Any
    offer: OfferPointer
    values: Value | None
    many = cython.declare(cython.bint, visibility="readonly")
    accepted = cython.declare(i64, visibility="readonly")

    def __init__(self, model: QueueBase, vals: Any, many: cython.bint) -> None:
        self.model, self.many = model, many
        self.room = bytearray(offer_size(len(model._components)))
        self.offer = cython.cast(OfferPointer, cython.cast(Bytes, self.room))
        self.values = read_element(model, vals, self.offer.tensors)

    def shapes(self) -> list[tuple[int, ...]]:
        return shapes_in(self.offer.tensors, len(self.model._components))

    def put(self, connection: Any) -> int:
        """0 when all are in; else what stopped it, as csrc/binding/producers.h has it."""
        self.offer.queue = connection.address
        address: Dynamic = cython.cast(i64, self.offer)
        result: i64
        if not self.many:
            result = call_one(c_put, address)
            self.accepted = result > 0
            return max(-result, 0)
        while (result := lib.tfp_py_producer_put_many(address, self.accepted)) > 0:
            self.accepted += result
        return -result


@cython.cfunc
def find_inlets(value: Any, depth: cython.int, found: set[Any]) -> cython.void:
    if isinstance(value, ProducerBase):
        found.add(value._inlet)
    elif depth and type(value) in (tuple, list, dict) and len(value) <= LONGEST_SEARCHED:
        for item in list(value.values() if type(value) is dict else value):
            find_inlets(item, depth - 1, found)


def inlets_given_to(process: Any) -> set[Any]:
    """Those of the producers among its arguments."""
    found: set[Any] = set()
    find_inlets(getattr(process, "__dict__", None), 3, found)
    return found


def watch_forked_child(own_inlets: Any, watch: Any) -> None:
    """See children.py. Nothing is pickled for such a child, so only the caller of `fork` knows what
    it was given. An interpreted hook would swallow a signal that came during the fork."""
    caller = sys._getframe() if own_inlets else None
    if caller is not None and caller.f_globals.get("__name__") == "multiprocessing.popen_fork":
        names: Dynamic = caller.f_locals
        for inlet in inlets_given_to(names.get("process_obj")).intersection(own_inlets):
            _thread.start_new_thread(watch, (inlet, names["self"]))
