"""Local devices: one thread each, which all run the same program and meet at its exchanges.

The caller is device 0. Unlike the pool's workers, these wait for one another, so a waiter that has
spun for a moment gives up its core: the device that it is waiting for may need it.
"""

from __future__ import annotations

import ctypes
from typing import Annotated, Protocol, cast

from lamina.execution.native.interrupts import Entry
from lamina.execution.native.language import Int32, Words, external, machine, struct, variable
from lamina.execution.native.pool import LINE, Pool, start_pool
from lamina.execution.native.posix import Opaque, aligned_block, libc
from lamina_runtime.communication import Exchange, Pattern
from lamina_runtime.convention import Context, Status

MAILBOX_BYTES = 2048
SPINS = 1000  # Some 20 µs, if each device has a core.
YIELDS = 1000
NAP_MICROSECONDS = 50


class _Sleep(Protocol):
    def usleep(self, microseconds: int) -> Int32: ...


sleep: _Sleep = external(_Sleep)


@struct
class Launch(ctypes.Structure):
    """A program for several devices. The caller's context has one as its communicator."""

    entry: Entry
    devices: int
    threads: int  # For each device.
    spins: int
    workspace_bytes: int  # For each device.
    buffer_count: int
    strides: Words[int]  # For each buffer, the bytes from one device's block to the next.


@struct
class Crew(ctypes.Structure):
    """Followed in memory by one `Member` for each device."""

    devices: int
    threads: int
    spins: int
    busy: int
    older: object
    launch: Launch
    buffers: Words[int]
    line: Annotated[int, ctypes.c_char * (LINE - 56)]


@struct
class Member(ctypes.Structure):
    exchange: object  # First, as this is the device's communicator.
    crew: Crew
    number: int
    context: Context
    pool: Pool | None
    thread: int
    own_line: Annotated[int, ctypes.c_char * (LINE - 48)]
    # What the others watch.
    meetings: int
    has_left: int
    calls: int
    asleep: int
    sent: Annotated[Words[int], ctypes.c_int64 * 2]
    shared_line: Annotated[int, ctypes.c_char * (LINE - 48)]
    mutex: Opaque
    wakeup: Opaque
    own_context: Annotated[Context, ctypes.c_char * (2 * LINE)]
    mailboxes: Annotated[int, ctypes.c_char * (2 * MAILBOX_BYTES)]


@struct
class Crews(ctypes.Structure):
    newest: Crew | None  # Crews last as long as the process.


crews = variable(Crews)


def run_on_crew(context: Context, buffers: Words[int]) -> int:
    """The entry of every program for local devices. Its status is the first device's to fail."""
    launch = cast(Launch, context.communicator)
    crew = hire(launch)
    if crew is None:
        context.status = Status.OUT_OF_MEMORY
        return Status.OUT_OF_MEMORY
    crew.launch = launch
    crew.buffers = buffers
    muster(crew)
    for number in range(crew.devices):
        member = member_of(crew, number)
        own: Context = member.own_context if number else context
        if number:
            libc.memcpy(own, member_of(crew, 0).context, ctypes.sizeof(Context))
            own.status = Status.OK
            own.workspace += number * launch.workspace_bytes
        own.communicator = member
        own.pool = member.pool
        own.threads = crew.threads
        member.context = own
    for number in range(1, crew.devices):
        call_up(member_of(crew, number))
    serve(member_of(crew, 0))
    for number in range(1, crew.devices):
        rounds = 0
        while not machine.atomic_load(member_of(crew, number).has_left):
            if machine.atomic_load(context.status) == Status.INTERRUPTED:
                stop_all(crew, 0)
            rounds = wait_a_moment(crew, rounds)
        own = member_of(crew, number).context
        if not is_at_fault(context) and is_at_fault(own):
            context.status = own.status
            context.site = own.site
            context.detail = own.detail
    machine.release_store(crew.busy, 0)
    return cast(int, context.status)


def is_at_fault(context: Context) -> bool:
    return cast(bool, context.status != Status.OK and context.status != Status.PEER_FAILED)


def hire(launch: Launch) -> Crew | None:
    """An idle crew of the right size, or a new one, so that calls never wait for each other."""
    crew = crews.newest
    while crew is not None:
        fits = crew.devices == launch.devices and crew.threads == launch.threads
        if fits and not machine.atomic_exchange(crew.busy, 1):
            return crew
        crew = cast(Crew | None, crew.older)
    crew = new_crew(launch.devices, launch.spins)
    if crew is None:
        return None
    crew.threads = launch.threads
    for number in range(crew.devices):
        member = member_of(crew, number)
        member.pool = start_pool(crew.threads) if crew.threads > 1 else None
        if number and libc.pthread_create(machine.address_of(member.thread), None, work_on, member):
            return None
    while True:
        crew.older = crews.newest
        newest = machine.address_of(crews.newest)
        if machine.compare_and_set(
            cast(Words[int], newest)[0], cast(int, crew.older), cast(int, crew)
        ):
            return crew


def new_crew(devices: int, spins: int) -> Crew | None:
    """One with no threads yet. `free` releases it."""
    size = ctypes.sizeof(Crew) + devices * ctypes.sizeof(Member)
    crew = cast(Crew | None, aligned_block(LINE, size))
    if crew is None:
        return None
    libc.memset(crew, 0, size)
    crew.devices = devices
    crew.spins = spins
    crew.busy = 1
    for number in range(devices):
        member = member_of(crew, number)
        member.exchange = exchange_in_memory
        member.crew = crew
        member.number = number
        libc.pthread_mutex_init(member.mutex, None)
        libc.pthread_cond_init(member.wakeup, None)
    return crew


def member_of(crew: Crew, number: int) -> Member:
    return cast(Member, cast(int, crew) + ctypes.sizeof(Crew) + number * ctypes.sizeof(Member))


def muster(crew: Crew) -> None:
    for number in range(crew.devices):
        member_of(crew, number).meetings = 0
        member_of(crew, number).has_left = 0


def call_up(member: Member) -> None:
    machine.atomic_add(member.calls, 1)
    if machine.atomic_load(member.asleep):
        libc.pthread_mutex_lock(member.mutex)
        libc.pthread_mutex_unlock(member.mutex)
        libc.pthread_cond_signal(member.wakeup)


def work_on(member: Member) -> None:
    served = 0
    while True:
        rounds = 0
        while machine.atomic_load(member.calls) == served:
            if rounds < member.crew.spins + YIELDS:
                rounds = wait_a_moment(member.crew, rounds)
                continue
            libc.pthread_mutex_lock(member.mutex)
            machine.atomic_exchange(member.asleep, 1)
            if machine.atomic_load(member.calls) == served:
                libc.pthread_cond_wait(member.wakeup, member.mutex)
            machine.atomic_exchange(member.asleep, 0)
            libc.pthread_mutex_unlock(member.mutex)
        served += 1
        serve(member)


def serve(member: Member) -> None:
    crew = member.crew
    launch = crew.launch
    buffers: Words[int] = machine.stack_words(launch.buffer_count + 1)
    buffers[0] = machine.address_of(member.number)
    for place in range(launch.buffer_count):
        buffers[place + 1] = crew.buffers[place] + member.number * launch.strides[place]
    if launch.entry(member.context, buffers) != Status.OK:
        stop_all(crew, member.number)
    machine.release_store(member.has_left, 1)


def stop_all(crew: Crew, culprit: int) -> None:
    """Even a device in a long loop of its own then leaves."""
    for number in range(crew.devices):
        give_up(member_of(crew, number).context, culprit)


def give_up(context: Context, culprit: int) -> None:
    if machine.compare_and_set(context.status, Status.OK, Status.PEER_FAILED):
        context.detail = culprit


def wait_a_moment(crew: Crew, rounds: int) -> int:
    if rounds < crew.spins:
        machine.pause()
    elif rounds < crew.spins + YIELDS:
        libc.sched_yield()
    else:
        sleep.usleep(NAP_MICROSECONDS)
    return rounds + 1


def meet(context: Context, member: Member) -> bool:
    """Wait for all the devices, and say whether they came."""
    meeting = member.meetings + 1
    machine.release_store(member.meetings, meeting)
    rounds = 0
    for number in range(member.crew.devices):
        other = member_of(member.crew, number)
        while machine.atomic_load(other.meetings) < meeting:
            if (
                machine.atomic_load(other.has_left)
                and machine.atomic_load(other.meetings) < meeting
            ):
                give_up(context, number)
            if machine.atomic_load(context.status) != Status.OK:
                return False
            rounds = wait_a_moment(member.crew, rounds)
    return True


def exchange_in_memory(context: Context, request: Exchange) -> None:
    """Each device copies what it wants from the others.

    A small array goes by a mailbox, so its sender need not wait to hear that it has been read. Two
    are enough, since nobody gets more than one meeting ahead.
    """
    member = cast(Member, context.communicator)
    if machine.atomic_load(context.status) != Status.OK:
        return
    nbytes = request.nbytes
    pieces = request.size if request.pattern == Pattern.TRANSPOSE else 1
    side = member.meetings & 1
    sent = request.sent
    if pieces * nbytes <= MAILBOX_BYTES:
        sent = member.mailboxes + side * MAILBOX_BYTES
        libc.memcpy(sent, request.sent, pieces * nbytes)
    member.sent[side] = sent
    if not meet(context, member):
        return
    place = member.number // request.stride % request.size
    if request.pattern == Pattern.PERMUTE:
        if request.source < 0 or request.source >= request.size:
            libc.memset(request.received, 0, nbytes)
        else:
            other = member_of(
                member.crew, member.number + (request.source - place) * request.stride
            )
            libc.memcpy(request.received, other.sent[side], nbytes)
    else:
        offset = place * nbytes if request.pattern == Pattern.TRANSPOSE else 0
        for row in range(request.size):
            other = member_of(member.crew, member.number + (row - place) * request.stride)
            libc.memcpy(request.received + row * nbytes, other.sent[side] + offset, nbytes)
    if sent == request.sent:
        meet(context, member)


def disband() -> None:
    """After a fork the threads are gone."""
    crews.newest = None
