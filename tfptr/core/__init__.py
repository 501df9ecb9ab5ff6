"""Who owns what, and the checked way to the bytes.

Cython compiles these files into the one module `_compiled`; they are never imported themselves.
Compiled code runs no signal handler, so a call into it is all or nothing, and with the GIL it needs
no lock. docs/architecture.md explains the objects.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfptr.core.access import *
    from tfptr.core.adoption import *
    from tfptr.core.allocation import *
    from tfptr.core.arena import *
    from tfptr.core.arguments import *
    from tfptr.core.arrays import *
    from tfptr.core.callbacks import *
    from tfptr.core.calls import *
    from tfptr.core.capsules import *
    from tfptr.core.conversion import *
    from tfptr.core.cycles import *
    from tfptr.core.fields import *
    from tfptr.core.finalizers import *
    from tfptr.core.handle import *
    from tfptr.core.heap import *
    from tfptr.core.holders import *
    from tfptr.core.inbox import *
    from tfptr.core.interrupts import *
    from tfptr.core.layout import *
    from tfptr.core.library import *
    from tfptr.core.links import *
    from tfptr.core.memory import *
    from tfptr.core.numbers import *
    from tfptr.core.numpy_api import *
    from tfptr.core.pointer import *
    from tfptr.core.pointers import *
    from tfptr.core.scope import *
    from tfptr.core.scope_blocks import *
    from tfptr.core.sequence import *
    from tfptr.core.share import *
    from tfptr.core.splicing import *
    from tfptr.core.state import *
    from tfptr.core.text import *
    from tfptr.core.user_data import *
    from tfptr.core.vector import *
    from tfptr.core.vector_loop import *
    from tfptr.core.views import *
else:
    from tfptr.core._compiled import *

__all__ = [
    "BASE_LAYOUT",
    "STALE",
    "Access",
    "Arena",
    "Array",
    "Call",
    "Callback",
    "Code",
    "Conversion",
    "Destructor",
    "Finalizer",
    "Function",
    "FunctionPointer",
    "Gate",
    "Handle",
    "Layout",
    "Library",
    "Memory",
    "Numbers",
    "Pointer",
    "PointerScope",
    "Pointers",
    "RawBlocks",
    "Record",
    "Resource",
    "Share",
    "Storage",
    "Token",
    "Tracer",
    "VectorLoop",
    "Verdict",
    "View",
    "add_deallocator",
    "allocate",
    "allocate_copy",
    "allocate_text",
    "as_dtype",
    "as_pointer",
    "as_pointer_class",
    "blank",
    "borrow",
    "bounded_part",
    "capsule_address",
    "capsule_keeping",
    "capsule_name",
    "cast_from",
    "cffi_extent",
    "checked_target",
    "code_of",
    "compare",
    "concrete_class",
    "copy",
    "deallocate",
    "declare_class",
    "defer",
    "disown",
    "disown_memory",
    "duplicate",
    "empty_error",
    "encode_units",
    "fill",
    "find",
    "fixed_share",
    "foreign_pointer",
    "foreign_share",
    "free",
    "free_later",
    "get_number",
    "get_numbers",
    "get_text",
    "held_by",
    "held_by_c",
    "is_from_malloc",
    "is_in_scope",
    "is_owning_capsule",
    "is_part",
    "is_tracing",
    "is_unclaimed",
    "is_untyped",
    "keep_library",
    "layout_of",
    "lend",
    "length_of",
    "link_at",
    "load",
    "log_release",
    "malloc",
    "memory_of",
    "new_capsule",
    "new_part",
    "new_view",
    "notes_of",
    "null_error",
    "numpy_allocator",
    "obtain",
    "offset_accessors",
    "on_release",
    "own_block",
    "own_object",
    "own_sealed",
    "owning_share",
    "part_of",
    "parts_of",
    "payload_of",
    "pin_of",
    "pinning_pointer",
    "point_at",
    "pointer_to",
    "position_address",
    "put_number",
    "put_text",
    "range_size",
    "raw_address",
    "read",
    "realloc",
    "relink",
    "remember_function",
    "revoke",
    "room",
    "root_of",
    "run_each",
    "scatter",
    "scratch",
    "share_at",
    "share_of",
    "staged",
    "store",
    "take_address",
    "take_pointer",
    "tell_tracers",
    "terminated_length",
    "text_length",
    "unscoped",
    "view",
    "view_at_position",
    "whole_of",
    "wrap",
    "write",
]
