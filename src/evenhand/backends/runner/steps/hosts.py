"""The keeper's side of steps. Each has a host: a fork that becomes the job's account."""

import os
import select
import socket
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from evenhand.backends.contract import Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.limits import Limit
from evenhand.backends.runner.spawn import drop_privileges
from evenhand.backends.runner.steps.host import MainInput, StepHost
from evenhand.backends.runner.wire import encode
from evenhand.protocol.channel import HELPER_NAME
from evenhand.protocol.steps import MAIN_STEP


class _Handle(NamedTuple):
    pid: int
    handoff: socket.socket
    """Clients' connections are handed through it."""
    has_terminal: bool


class StepHosts:
    def __init__(self, launch: Launch, limit: Limit, children: processes.Reaper) -> None:
        self._launch, self._limit, self._children = launch, limit, children
        self._live: dict[int, _Handle] = {}
        self._ended: set[int] = set()

    def start_main(self, main: MainInput, log: int) -> None:
        self._start(MAIN_STEP, False, main, log)

    def connect(self, request: dict[str, Any], client: socket.socket, *, may_start: bool) -> bool:
        """Hand a client to its step's host, which may be started for it. False if there is none."""
        step = request["step"]
        self._forget_ended()
        if (
            may_start
            and request["may_start"]
            and step not in {MAIN_STEP, *self._live, *self._ended}
        ):
            self._start(step, request["has_terminal"], None, None)
        if step not in self._live:
            return False
        with suppress(OSError):
            # The reply goes first, since the host's own bytes follow it.
            client.send(encode({}))
            socket.send_fds(self._live[step].handoff, [b"."], [client.fileno()])
        return True

    def steps(self) -> dict[str, list[int]]:
        self._forget_ended()
        poller = select.poll()
        for handle in self._live.values():
            poller.register(handle.handoff, select.POLLIN)
        closed = {descriptor for descriptor, _ in poller.poll(0)}
        done = {step for step, handle in self._live.items() if handle.handoff.fileno() in closed}
        return {"live": list(self._live.keys() - done), "ended": list(self._ended | done)}

    def pids(self, step: int | None) -> tuple[list[int], list[int]]:
        """The hosts that a signal is for, and the others. None is all steps but the terminals."""
        self._forget_ended()
        chosen, others = list[int](), list[int]()
        for number, handle in self._live.items():
            is_chosen = not handle.has_terminal if step is None else number == step
            (chosen if is_chosen else others).append(handle.pid)
        return chosen, others

    def close(self) -> None:
        for handle in self._live.values():
            handle.handoff.close()

    def _forget_ended(self) -> None:
        for step in [step for step, each in self._live.items() if each.pid in self._children.codes]:
            self._live.pop(step).handoff.close()
            self._ended.add(step)

    def _start(
        self, step: int, has_terminal: bool, main: MainInput | None, log: int | None
    ) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # A job may have stopped its host, which must not stop the keeper.
            ours.setblocking(False)
            pid = os.fork() or self._become_host(theirs, main, log)
        # An earlier process may have had this number.
        self._children.codes.pop(pid, None)
        self._live[step] = _Handle(pid, ours, has_terminal)

    def _become_host(
        self, handoff: socket.socket, main: MainInput | None, log: int | None
    ) -> NoReturn:
        try:
            os.setsid()
            Path("/proc/self/comm").write_text(HELPER_NAME)
            self._limit.enter()
            os.dup2(os.open(os.devnull, os.O_WRONLY) if log is None else log, 1)
            os.dup2(1, 2)
            _close_all_but({handoff.fileno(), *([main.descriptor] if main else [])})
            drop_privileges(self._launch.account, {})
            # Nothing that a client sends is read above this line.
            StepHost(self._launch, self._limit.cpus, handoff, main).run()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


def _close_all_but(kept: set[int]) -> None:
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *kept}:  # noqa: PTH208
        with suppress(OSError):
            os.close(descriptor)
