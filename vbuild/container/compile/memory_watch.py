"""Watch what the running compilers really use, so that a build holds back before memory runs out.

A compiler that outgrows its share takes more of the builder's memory slots. While it cannot get
them, no build starts another. If this build's compilers then come near all that it holds, one of
the smaller ones is stopped, and runs again later. The largest always goes on, so the build does.
"""

import math
import os
import signal
from collections.abc import Collection, Mapping
from contextlib import suppress

from vbuild.container.compile.process_memory import Tree
from vbuild.container.compile.slot_calls import Call
from vbuild.container.compile.slot_pools import MEMORY_SLOT, Pools

_ROOM_TO_GROW, _NEARLY_FULL = 1.15, 0.9


def make_room(running: Collection[Call], trees: Mapping[int, Tree], pools: Pools) -> None:
    used = {call: trees[call.pid] for call in running if call.pid in trees and not call.was_stopped}
    largest_first, is_short = sorted(used, key=lambda call: -used[call].private), False
    for call in largest_first:
        call.peak = max(call.peak, used[call].of_workers)
        needed = min(
            pools.sizes.memory, math.ceil(used[call].private * _ROOM_TO_GROW / MEMORY_SLOT)
        )
        # Under one slot it may have none, if the user has asked for more compilers than fit.
        if needed > max(1, pools.memory_in(call.held)):
            call.held |= pools.take_memory(needed - pools.memory_in(call.held))
            is_short |= needed > pools.memory_in(call.held)
    pools.hold_back(is_short)
    held = sum(pools.memory_in(call.held) for call in running) * MEMORY_SLOT
    is_full = sum(tree.private for tree in used.values()) > _NEARLY_FULL * held
    if is_short and is_full and len(used) > 1 and not any(call.was_stopped for call in running):
        (second := largest_first[1]).was_stopped = True
        for pid in used[second].pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
