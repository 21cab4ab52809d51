"""Size a build: the jobs that its build tools get, and the broker that admits their compilers."""

import math
import resource

from vbuild.common.protocol import budget, limits
from vbuild.common.protocol.arguments import RunLimits
from vbuild.common.protocol.events import BuildSized
from vbuild.common.protocol.settings import CompileSettings
from vbuild.container.compile import measurements, slots
from vbuild.container.compile.compilers import FOLDER
from vbuild.container.compile.estimates import Estimates
from vbuild.container.compile.slot_broker import Broker
from vbuild.container.compile.slot_calls import Ledger
from vbuild.container.compile.slot_pools import MEMORY_SLOT, Pools, Sizes
from vbuild.container.paths import SLOTS
from vbuild.container.reporting import send

# A compile that waits for its slot has about 16 MB in four processes, and 16 descriptors in the
# step. Such compiles may take a tenth of the memory, and half of the descriptors.
_MOST_WAITING, _MEMORY_FOR_EACH, _DESCRIPTORS_FOR_EACH = 400, 160 * 2**20, 32


def size_build(
    env: dict[str, str], settings: CompileSettings, given: RunLimits, *, extra_jobs: bool
) -> tuple[int, Broker]:
    """Set the job counts in `env`, and return the count for a build tool and the slot broker.

    Compilers wait for slots while the broker's context is active. A RUN cannot see the builder's
    limits, so vbuild passes them as a secret, which is not part of the cache key. A plain Docker
    build uses the limits that are visible inside the container.

    With `extra_jobs`, the count may be higher than would be safe without the broker.
    """
    cgroups = limits.Cgroups()
    cpus = given.cpus or limits.usable_cpus(cgroups, limits.affinity())
    memory = given.memory or limits.usable_memory(cgroups, limits.physical_memory())
    estimates = Estimates(measurements.known(settings.name))
    # Once the broker knows what each compile needs, the job count need not allow for the worst.
    is_known = extra_jobs and estimates.slots_bound_the_build
    job_memory_gb = settings.job_memory_gb
    env.update(given.job_variables)
    plan = budget.plan_budget(
        cpus=cpus,
        memory=memory,
        job_memory_gb=min(job_memory_gb, MEMORY_SLOT / budget.GIB) if is_known else job_memory_gb,
        nvcc_threads=settings.nvcc_threads,
        jobs=given.jobs,
        user=budget.users_variables(env),
    )
    jobs, own = plan.processes, dict(plan.own)
    is_users = any(name not in own for name in budget.JOB_VARIABLES)
    long_files = estimates.long_files(jobs) if is_known and not is_users else set()
    if long_files:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        jobs += min(_MOST_WAITING, memory // _MEMORY_FOR_EACH, descriptors // _DESCRIPTORS_FOR_EACH)
        # cargo keeps its count, because rustc runs a thread for each job that is to spare.
        own.update(MAX_JOBS=str(jobs), CMAKE_BUILD_PARALLEL_LEVEL=str(jobs), MAKEFLAGS=f"-j{jobs}")
    env.update(limits.marked(own, env))

    is_overruled = plan.compilers > plan.fit
    sizes = Sizes(
        run=int(given.id, 16),
        own=plan.compilers,
        cpus=max(cpus, plan.compilers),
        memory=max(1, memory // MEMORY_SLOT),
        job_memory=0 if is_overruled else math.ceil(job_memory_gb * budget.GIB / MEMORY_SLOT),
    )
    send(BuildSized(plan.compilers, memory))
    address, ledger = str(FOLDER / "broker"), Ledger(estimates, sizes, send)
    env[slots.VARIABLE] = f"{address} {plan.compilers} {plan.threads}"
    is_over = jobs * job_memory_gb * budget.GIB > memory
    ledger.has_extra_jobs = is_known and (is_over or bool(long_files))
    return jobs, Broker(Pools(SLOTS, sizes), ledger, address, send, long_files)
