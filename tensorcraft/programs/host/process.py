"""Start a program that is linked with the stand-in runtime, receive its calls, and reach into its memory.

templates/stand_in.c.j2 is the other end of the socket.
"""

import os
import socket
import struct
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from tensorcraft.common.arrays import Array

SOCKET_VARIABLE = "TENSORCRAFT_SOCKET"
REPLY, FAULT = -1, -2  # in a message, in place of a function's number
FRAMES = 24  # of a call stack. Thrust's calls are deep.
MAX_TEXT = 1 << 14  # bytes in one command
_MESSAGE = struct.Struct(f"qq{FRAMES}Q")
_COMMAND = struct.Struct("5Q")
_MAX_STRING = 1 << 16


class Command(IntEnum):
    """What the stand-in can do in the program's process while a call is in progress."""

    RETURN = 0
    MAP = 1
    UNMAP = 2
    PROTECT = 3
    ALLOCATE = 4
    PRINT = 5
    FLUSH = 6
    FIND = 7  # the address of one of the stand-in's functions
    CALL = 8


@dataclass(frozen=True)
class Call:
    function: int
    thread: int
    stack: tuple[int, ...]
    arguments: bytes


class BadAddress(Exception):
    """The program has no memory there."""


class Ended(Exception):
    """The program has ended."""


class HostProcess:
    def __init__(self, executable: Path, arguments: Sequence[str], answer: Callable[[Call], bytes], **pipes: Any):
        """`arguments` begin with the program's name. `answer` gives the result of each call."""
        self._answer = answer
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            environment = {**os.environ, SOCKET_VARIABLE: str(theirs.fileno())}
            self.process = subprocess.Popen(
                arguments, executable=executable, env=environment, pass_fds=[theirs.fileno()], **pipes
            )
        self._memory: int | None = None

    def serve(self) -> None:
        """Answer calls until the program ends."""
        try:
            self._wait_for_reply()
        except (Ended, ConnectionError):
            self.process.wait()
        finally:
            self.process.kill()
            self._socket.close()
            if self._memory is not None:
                os.close(self._memory)

    def command(self, name: Command, *operands: int, text: bytes = b"") -> int:
        self._send(name, operands, text)
        return self._wait_for_reply()

    def _send(self, name: Command, operands: Sequence[int], text: bytes) -> None:
        self._socket.send(_COMMAND.pack(name, *(*operands, 0, 0, 0, 0)[:4]) + text)

    def _wait_for_reply(self) -> int:
        while message := self._socket.recv(MAX_TEXT):
            function, value, *stack = _MESSAGE.unpack_from(message)
            if function == REPLY:
                return int(value)
            if self._memory is None:
                self._memory = os.open(f"/proc/{self.process.pid}/mem", os.O_RDWR)
            result = self._answer(Call(function, value, tuple(stack), message[_MESSAGE.size :]))
            self._send(Command.RETURN, (), result)
        raise Ended

    def print(self, text: str) -> None:
        """Through the program's own `stdout`, so that the text takes its place among what the program prints."""
        data = text.encode()
        for start in range(0, len(data), MAX_TEXT):
            part = data[start : start + MAX_TEXT]
            self.command(Command.PRINT, len(part), text=part)

    def read(self, address: int, size: int) -> Array:
        self._transfer(os.preadv, address + size - 1, np.empty(min(size, 1), np.uint8))  # before allocating so much
        return self.read_into(address, np.empty(size, np.uint8))

    def read_into(self, address: int, data: Array) -> Array:
        self._transfer(os.preadv, address, data)
        return data

    def write(self, address: int, data: Array | bytes) -> None:
        self._transfer(os.pwritev, address, np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data)

    def _transfer(self, move: Callable[..., int], address: int, data: Array) -> None:
        """Linux lets a parent read and write its child's memory as a file, even where the pages are protected."""
        done = 0
        while done < data.size:
            try:
                moved = move(self._memory, [data[done:]], address + done)
            except (OSError, OverflowError):
                raise BadAddress from None
            if moved == 0:
                raise Ended
            done += moved

    def has_address(self, address: int) -> bool:
        try:
            self.read(address, 1)
        except BadAddress:
            return False
        return True

    def string_at(self, address: int) -> str:
        assert self._memory is not None
        try:
            return os.pread(self._memory, _MAX_STRING, address).partition(b"\0")[0].decode(errors="replace")
        except (OSError, OverflowError):
            raise BadAddress from None

    def keep(self, data: bytes) -> int:
        """Copy the bytes to memory that the program keeps to its end, and give their address."""
        address = self.command(Command.ALLOCATE, len(data))
        self.write(address, data)
        return address
