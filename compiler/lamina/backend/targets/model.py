"""The machine model: how large a processor's caches are, and how many cycles its work takes.

Every choice of tiles, vectors, unrolling, fusion and tasks is made from these numbers. They come
from the target's name and never from timing, so a program gets the same bits on every run. Any
model gives correct code, which lets tests pass a small one to reach large cases with small arrays.
"""

from __future__ import annotations

from dataclasses import dataclass

from lamina.backend.rounding import power_below


@dataclass(frozen=True, kw_only=True)
class Model:
    """One core. The defaults are those of a current server's."""

    l1_bytes: int = 48 << 10
    l2_bytes: int = 1 << 20
    l3_bytes: int = 32 << 20  # Which several cores have in common.
    l3_share_bytes: int = 4 << 20
    line_bytes: int = 64
    page_bytes: int = 4096

    # The hardware prefetcher follows up to `streams` streams, each once it has seen `stream_lines`
    # lines of it, unless its steps are `far_bytes` or more. Multiples of that share cache sets.
    streams: int = 32
    stream_lines: int = 8
    far_bytes: int = 1024

    # Reciprocal throughputs, in cycles.
    op: float = 0.5  # A simple vector instruction, or a fused multiply-add.
    bfloat16_dot: float = 0.5  # Of a pair in each lane, where there is such an instruction.
    load: float = 0.5
    unaligned_load: float = 1.3
    exposed_load: float = 0.1  # The part of a vector's load that arithmetic does not hide.
    store: float = 1
    loop_step: float = 0.6
    transposed_vector: float = 2  # Its share of loading whole runs and shuffling them.
    gathered_lane: float = 0.75
    l2_line: float = 3  # A line from the L2 cache.
    memory_line: float = 8  # A line from beyond it.

    # Latencies, in cycles.
    fma_latency: int = 4
    memory_latency: int = 256
    loop_start: float = 1.5
    call: int = 15
    task: int = 8192  # The shortest run that repays handing it to another thread.

    work_per_cycle: int = 32  # Scalar operations, as `kernels.work` counts them, or bytes moved.
    plenty_of_tasks: int = 64  # More are made only if they are long, or for threads that exist.
    long_task: int = 32  # Times the shortest.
    reload: int = 8  # The scalar operations that cost as much as storing an element and loading it.
    reuse: int = 64  # The arithmetic on an element that makes moving it to or from memory cheap.

    @property
    def tile_bytes(self) -> int:
        """What a tile may fill of the L2 cache. The rest is for what streams past it."""
        return self.l2_bytes // 2

    @property
    def many_threads(self) -> int:
        """Those that work is cut for, where the cuts cannot follow the threads that exist."""
        return max(self.plenty_of_tasks // 4, 1)

    @property
    def run(self) -> int:
        """The neighbouring elements, of the widest type, that the prefetcher needs to see."""
        return self.stream_lines * self.line_bytes // 8

    def cycles(self, work: float) -> float:
        """The time that some scalar operations take, in vectors."""
        return work / self.work_per_cycle

    def tasks_for(self, work: int) -> int:
        """A power of two, so that each thread meets its own data again in the next op."""
        return power_below(self.worthwhile_tasks(work // self.task_work))

    def worthwhile_tasks(self, shortest: int) -> int:
        """For as much work as fills so many of the shortest tasks."""
        return max(min(shortest, self.plenty_of_tasks), shortest // self.long_task, 1)

    @property
    def prefetch_bytes(self) -> int:
        """How much of a stream passes while one line arrives from memory."""
        return int(self.memory_latency / self.memory_line) * self.line_bytes

    @property
    def task_work(self) -> int:
        """The scalar operations that fill the shortest task."""
        return self.task * self.work_per_cycle


@dataclass(frozen=True, kw_only=True)
class GpuModel(Model):
    """One multiprocessor."""

    line_bytes: int = 128  # What a warp fetches at once.
    sector_bytes: int = 32  # The least part of a line that is fetched.

    resident_threads: int = 2048
    largest_block: int = 512  # Threads. More would leave each too few registers.
    shared_bytes: int = 192 << 10
    block_shared_bytes: int = 32 << 10  # The part that one thread block may have for its arrays.
    thread_stack_bytes: int = 4 << 10  # Likewise, for a thread that works alone.
    parameters: int = 480  # Of a kernel: every card takes 4 KB, less what its driver adds.
    grid_threads: int = (1 << 31) - 1  # Of a launch: HIP refuses 2³² threads, and CUDA 2³¹ blocks.

    loads_in_flight: int = 4  # Of one thread, to cover the latency of memory.

    reload: int = 32  # Memory is further from a GPU's arithmetic than from a CPU's.
    cached_speedup: int = 4  # Of a block whose data is in its cache, as in a loop.
    worth_a_wait: int = (
        32  # A step that is shorter than so many launches should not wait for the host.
    )
    launch: int = 1024  # The cycles of one block's work that take as long as a launch.

    @property
    def launch_work(self) -> int:
        """The scalar operations that one block does in the time of a launch."""
        return self.launch * self.work_per_cycle
