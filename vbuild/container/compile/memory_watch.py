"""Watch what the running compilers really use, so that a build holds back before memory runs out.

A compiler that outgrows its share takes more of the builder's memory slots. While it cannot get
them, no build starts another. If memory is about to run out even so, one of this build's smaller
compilers is stopped, and runs again later. The largest always goes on, so the build does.
"""

import math
import os
import signal
from collections.abc import Collection, Mapping
from contextlib import suppress

from vbuild.container.compile.process_memory import Tree, used_share_of_machine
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
    in_use = sum(tree.private for tree in used.values()) / MEMORY_SLOT
    is_over = in_use > _NEARLY_FULL * sum(pools.memory_in(call.held) for call in running)
    smaller = [call for call in largest_first[1:] if call.may_repeat]
    if not (is_short and is_over and smaller) or any(call.was_stopped for call in running):
        return
    # Other builds may use far less than they hold. Under a cgroup's limit their use cannot be seen,
    # and a compiler that the kernel kills runs again too.
    if in_use > _NEARLY_FULL * pools.sizes.memory or used_share_of_machine() > _NEARLY_FULL:
        smaller[0].was_stopped = True
        for pid in used[smaller[0]].pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
