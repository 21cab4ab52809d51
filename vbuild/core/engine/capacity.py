"""Find a builder's CPUs and memory. A RUN cannot see the limits, and the client's may differ."""

import os
import re
import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vbuild.common.protocol import budget
from vbuild.common.protocol.limits import Cgroups, physical_memory
from vbuild.core.engine.client import Refusal, query

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


@dataclass
class Capacity:
    """A builder's CPUs and memory. A value is None if only the build itself can find it out."""

    cpus: int | None = None
    cpus_from: str = "not known here: the build counts the cores that it sees"
    memory: int | None = None
    memory_from: str = "not known here: the build takes the memory that it sees"
    notes: list[str] = field(default_factory=list)

    def limit_cpus(self, cpus: float | None, source: str) -> None:
        if cpus and cpus > 0 and (self.cpus is None or cpus < self.cpus):
            self.cpus, self.cpus_from = max(1, int(cpus)), source

    def limit_memory(self, memory: float | None, source: str) -> None:
        if memory and memory > 0 and (self.memory is None or memory < self.memory):
            self.memory, self.memory_from = int(memory), source

    def plan_budget(
        self, *, job_memory_gb: float, nvcc_threads: int, jobs: int | None, env: Mapping[str, str]
    ) -> budget.Budget:
        """Plan the job counts, which `env` may override. Unknown CPUs default to this machine's."""
        return budget.plan_budget(
            cpus=self.cpus or os.cpu_count() or 1,
            memory=self.memory or 2**50,
            job_memory_gb=job_memory_gb,
            nvcc_threads=nvcc_threads,
            jobs=jobs,
            user=budget.users_variables(env),
        )


def parse_size(text: str) -> int | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)i?b?", text.strip().lower())
    return int(float(found[1]) * _UNITS[found[2]]) if found else None


def count_cpuset(cpuset: str) -> int:
    ranges = re.findall(r"(\d+)(?:-(\d+))?", cpuset)
    return sum(int(last or first) - int(first) + 1 for first, last in ranges)


def limit_by_daemon(capacity: Capacity, address: str) -> bool:
    """Apply the cgroup limits of the engine behind a socket. Return whether it is local."""
    if not address.startswith("unix://") or not hasattr(socket, "SO_PEERCRED"):
        return False
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(address.removeprefix("unix://"))
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    except OSError as error:
        capacity.notes.append(f"the process behind {address} is unknown: {error}")
        return False
    if not (pid := struct.unpack("3i", peer)[0]):
        capacity.notes.append("the engine's process, and so its cgroup, cannot be seen from here")
        return False
    cgroups = Cgroups(pid)
    if quota := cgroups.cpus():
        capacity.limit_cpus(quota[0], f"the quota of {quota[1]}")
    if limit := cgroups.memory():
        # Where there is no limit, cgroup v1 gives a huge one.
        capacity.limit_memory(physical_memory(), "the builder's machine")
        capacity.limit_memory(limit[0], f"the limit of {limit[1]}")
    capacity.notes += cgroups.notes
    return True


def limit_by_container(capacity: Capacity, docker: Sequence[str], name: str) -> None:
    try:
        config = query(docker, lambda client: client.container.inspect(name).host_config)
    except Refusal as error:
        capacity.notes.append(f"the container {name} cannot be inspected: {error}")
        return
    source = f"the container {name}"
    capacity.limit_cpus((config.nano_cpus or 0) / 1e9, source)
    capacity.limit_cpus((config.cpu_quota or 0) / (config.cpu_period or 100_000), source)
    capacity.limit_cpus(count_cpuset(config.cpuset_cpus or ""), source)
    capacity.limit_memory(config.memory, source)


def limit_by_pod(capacity: Capacity, driver_options: str) -> None:
    options = dict(re.findall(r'(\S+)="([^"]*)"', driver_options))
    if found := re.fullmatch(r"(\d+(?:\.\d+)?)(m?)", options.get("limits.cpu", "")):
        capacity.limit_cpus(float(found[1]) / (1000 if found[2] else 1), "the pod's limits.cpu")
    capacity.limit_memory(parse_size(options.get("limits.memory", "")), "the pod's limits.memory")
