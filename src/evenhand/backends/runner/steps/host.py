"""The process between a step's ranks and its client. It outlives the runner and the server."""

import fcntl
import json
import math
import os
import pickle
import select
import signal
import socket
import struct
import tempfile
import termios
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from evenhand.backends.contract import Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.steps.ranks import Started, start_ranks
from evenhand.protocol.channel import PIECE, WINDOW, Channel, Frame, Kind
from evenhand.protocol.decoding import decode
from evenhand.protocol.steps import RankExit, StepStart

_START_SECONDS = 60.0
_FLUSH_SECONDS = 2.0
_TICK_SECONDS, _FIRST_TICK_SECONDS = 0.2, 0.005
_MOST_SPOOLED = 1 << 30
# A pipe may have been made this many pieces large.
_MOST_PIECES_LEFT = 32


class MainInput(NamedTuple):
    """The other end of the job's own stdin, which is a terminal's master or a pipe."""

    descriptor: int
    pid: int


class StepHost:
    """The event loop for one step on one machine.

    The keeper passes clients' connections through `handoff`. With `main`, it starts no ranks, and
    serves the stdin or the terminal of the job's own command.
    """

    def __init__(
        self, launch: Launch, cpus: Sequence[int], handoff: socket.socket, main: MainInput | None
    ) -> None:
        self._launch, self._cpus, self._handoff, self._main = launch, cpus, handoff, main
        self._channel, self._spool, self._children = Channel(), _Spool(), processes.Reaper()
        self._step, self._has_started = Started(), False
        self._has_terminal = self._stops_on_failure = self._is_done = False
        self._input, self._input_ends = bytearray(), False
        self._written, self._input_was_read = 0, False
        self._tick = _TICK_SECONDS
        self._last_seen = time.monotonic()
        self._kill_at = self._exit_at = math.inf
        if main:
            has_terminal = launch.stdin == "terminal"
            outputs = {main.descriptor: (Kind.OUTPUT, 0)} if has_terminal else {}
            self._begin(Started({}, outputs, main.descriptor), has_terminal)

    def run(self) -> None:
        processes.adopt_orphans()
        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while not self._is_over():
            ready = self._await_events(signals)
            if signals in ready and signal.SIGTERM in os.read(signals, PIECE):
                self._on_job_ending()
            if self._handoff.fileno() in ready:
                self._take_client()
            for frame in self._channel.exchange():
                self._handle_frame(frame)
            for descriptor in ready & self._step.outputs.keys():
                self._read(descriptor)
            self._write_input()
            self._check_client()
            self._check_ranks()
            self._channel.flush()

    def _await_events(self, signals: int) -> set[int]:
        channel, step = self._channel, self._step
        events = dict.fromkeys((signals, self._handoff.fileno()), select.POLLIN)
        if channel.socket:
            events[channel.socket.fileno()] = channel.events()
        # With no client, a rank must not be held up by its own output.
        if channel.backlog < WINDOW or not (channel.socket or self._spool.is_full):
            events |= dict.fromkeys(step.outputs, select.POLLIN)
        # A terminal that nobody has open is always ready, though it may be full.
        if self._input and step.input is not None and (step.outputs or not self._has_terminal):
            events[step.input] = events.get(step.input, 0) | select.POLLOUT
        poller = select.poll()
        for descriptor, mask in events.items():
            poller.register(descriptor, mask)
        tick, self._tick = self._tick, min(1.5 * self._tick, _TICK_SECONDS)
        return {descriptor for descriptor, _ in poller.poll(1000 * tick)}

    def _is_over(self) -> bool:
        now, channel = time.monotonic(), self._channel
        if not self._has_started:
            return now > self._last_seen + _START_SECONDS or self._exit_at < math.inf
        is_awaited = channel.socket or not (self._has_terminal or self._main or self._job_is_ending)
        return self._is_done and not (channel.backlog and is_awaited and now < self._exit_at)

    @property
    def _job_is_ending(self) -> bool:
        return self._exit_at < math.inf

    def _on_job_ending(self) -> None:
        """Handle the keeper's SIGTERM. The ranks get it too, but a shell needs SIGHUP."""
        self._exit_at = time.monotonic() + _FLUSH_SECONDS
        if self._has_terminal and not self._main:
            self._signal_ranks(signal.SIGHUP)

    # The client

    def _take_client(self) -> None:
        if not (passed := socket.recv_fds(self._handoff, 1, 1)[1]):
            raise SystemExit
        os.set_inheritable(passed[0], False)
        self._channel.connect(socket.socket(fileno=passed[0]))

    def _handle_frame(self, frame: Frame) -> None:
        master = self._step.input if self._has_terminal else None
        if frame.kind == Kind.START and not self._has_started:
            start = decode(StepStart, json.loads(frame.data))
            self._stops_on_failure = start.stops_on_failure
            step = start_ranks(start, self._launch, self._cpus)
            self._begin(step, step.input in step.outputs)
        elif frame.kind == Kind.INPUT:
            self._input += frame.data
            self._tick = _FIRST_TICK_SECONDS
        elif frame.kind == Kind.END_OF_INPUT:
            self._input_ends = not self._has_terminal
        elif frame.kind == Kind.RESIZE and master is not None:
            termios.tcsetwinsize(master, json.loads(frame.data))
        elif frame.kind == Kind.HELLO and master is not None:
            # A program that fills the screen draws it again for the new client.
            with suppress(OSError):
                if group := os.tcgetpgrp(master):
                    os.killpg(group, signal.SIGWINCH)
        elif frame.kind == Kind.SIGNAL and not self._job_is_ending:
            self._signal_ranks(signal.Signals[frame.data.decode()])
        elif frame.kind == Kind.STOP:
            self._stop()

    def _begin(self, step: Started, has_terminal: bool) -> None:
        self._step, self._has_terminal, self._has_started = step, has_terminal, True
        for descriptor in {*step.outputs, *([] if step.input is None else [step.input])}:
            os.set_blocking(descriptor, False)

    def _check_client(self) -> None:
        channel, now = self._channel, time.monotonic()
        while channel.backlog < WINDOW and (frame := self._spool.take()):
            channel.send(frame)
        if len(self._input) < WINDOW:
            channel.acknowledge()
        if channel.socket:
            self._last_seen = now
        elif self._has_terminal:
            channel.drop_oldest(WINDOW // 2)
        if now > self._last_seen + self._launch.reattach_time and self._step.input is not None:
            self._hang_up()

    def _hang_up(self) -> None:
        """End the input of a step whose client has been away for `reattach_time`."""
        if self._has_terminal:
            self._close_input()
            self._stop()
        elif self._main and not self._input_ends:
            # Input that merely stopped would pass for the whole of it.
            if self._input_was_read:
                with suppress(OSError):
                    os.killpg(self._main.pid, signal.SIGHUP)
            if self._input_was_read or not self._written:
                self._close_input()

    # Input and output

    def _write_input(self) -> None:
        if (descriptor := self._step.input) is None:
            self._input.clear()
            return
        try:
            while self._input:
                del self._input[: (count := os.write(descriptor, self._input[:PIECE]))]
                self._written += count
        except BlockingIOError:
            pass
        except OSError:
            self._input.clear()
            self._input_ends = not self._has_terminal
        if self._written and not (self._input_was_read or self._has_terminal):
            (unread,) = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
            if unread < self._written:
                self._input_was_read = True
                self._emit(Frame(Kind.INPUT_TAKEN))
        if self._input_ends and not self._input:
            self._close_input()

    def _close_input(self) -> None:
        if (descriptor := self._step.input) is not None:
            os.close(descriptor)
            self._step.input = None
            self._step.outputs.pop(descriptor, None)

    def _read(self, descriptor: int) -> bool:
        """Pass on one piece of output. Returns whether there may be more."""
        try:
            data = os.read(descriptor, PIECE)
        except BlockingIOError:
            return False
        except OSError:
            # As a terminal's master does, once every process has closed the slave.
            data = b""
        kind, rank = self._step.outputs[descriptor]
        if data:
            if self._main:
                os.write(1, data)
            self._emit(Frame(kind, data, rank))
        elif descriptor == self._step.input:
            # Closing it now could hang up a process that has yet to exit.
            del self._step.outputs[descriptor]
        else:
            del self._step.outputs[descriptor]
            os.close(descriptor)
        return bool(data)

    def _emit(self, frame: Frame) -> None:
        if self._has_terminal or not (self._spool.has_frames or self._channel.backlog >= WINDOW):
            self._channel.send(frame)
        elif not self._spool.add(frame):
            while earlier := self._spool.take():
                self._channel.send(earlier)
            self._channel.send(frame)

    # The ranks

    def _check_ranks(self) -> None:
        if self._is_done or not self._has_started:
            return
        step, has_children = self._step, self._children.reap()
        for pid in step.ranks.keys() & self._children.codes.keys():
            code, was_stopped = self._children.codes[pid], self._kill_at < math.inf
            exit = json.dumps(vars(RankExit(code, time.time(), was_stopped))).encode()
            self._emit(Frame(Kind.EXIT, exit, step.ranks.pop(pid)))
            if code and self._stops_on_failure:
                self._stop()
        if self._main:
            # Leaving sooner would hang up a program that has only closed its terminal.
            has_ended = step.input is None or (self._job_is_ending and not step.outputs)
        elif self._has_terminal:
            # What a shell leaves running in the background stays until the job ends.
            has_ended = not step.ranks
        elif not (has_ended := not has_children) and not step.ranks:
            self._stop()
        if time.monotonic() > self._kill_at:
            processes.send(processes.descendants(), signal.SIGKILL)
        if has_ended:
            for descriptor in list(step.outputs):
                all(self._read(descriptor) for _ in range(_MOST_PIECES_LEFT))
            self._emit(Frame(Kind.DONE))
            self._is_done = True
            # This tells the keeper, though the output may wait for its client for a long time yet.
            self._handoff.shutdown(socket.SHUT_WR)
            if self._job_is_ending:
                self._exit_at = time.monotonic() + _FLUSH_SECONDS

    def _signal_ranks(self, number: signal.Signals) -> None:
        # As from a terminal. A script heeds an interrupt only once its program has ended.
        send = os.killpg if number == signal.SIGINT else os.kill
        for pid in self._step.ranks:
            with suppress(OSError):
                send(pid, number)

    def _stop(self) -> None:
        if self._kill_at == math.inf:
            self._kill_at = time.monotonic() + self._launch.kill_after
            tree = processes.descendants()
            if not self._job_is_ending:
                processes.send(tree, signal.SIGHUP if self._has_terminal else signal.SIGTERM)
            processes.send(tree, signal.SIGCONT)


class _Spool:
    """Frames that wait in a file, so that a long outage does not fill the job's memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._head = self._tail = 0
        self._has_failed = False

    @property
    def has_frames(self) -> bool:
        return self._head < self._tail

    @property
    def is_full(self) -> bool:
        return self._has_failed or self._tail - self._head > _MOST_SPOOLED

    def add(self, frame: Frame) -> bool:
        data = pickle.dumps(frame)
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), data, self._tail) == len(data):
                self._tail += len(data)
                return True
        self._has_failed = True
        return False

    def take(self) -> Frame | None:
        if not (self._file and self.has_frames):
            return None
        self._file.seek(self._head)
        frame: Frame = pickle.load(self._file)
        self._head = self._file.tell()
        if not self.has_frames:
            self._head = self._tail = self._file.truncate(0)
        return frame
