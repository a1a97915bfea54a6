"""One machine's free space in plain Python, for asking what would fit if tasks came or went."""

from dataclasses import dataclass
from operator import le
from typing import NamedTuple, Self

from evenhand.engine.tasks import Devices


class Size(NamedTuple):
    """A shape on one machine."""

    amounts: tuple[int, ...]
    devices: int
    per_device: int


@dataclass(slots=True)
class Room:
    amounts: list[int]
    devices: list[int]

    def copy(self) -> "Room":
        return Room(self.amounts.copy(), self.devices.copy())

    def fits(self, size: Size) -> bool:
        if not all(map(le, size.amounts, self.amounts)):
            return False
        return not size.devices or len(self.tightest(size)) == size.devices

    def tightest(self, size: Size) -> Devices:
        """The fullest devices that have room, which keeps the others whole."""
        usable = (index for index, free in enumerate(self.devices) if free >= size.per_device)
        return tuple(sorted(usable, key=self.devices.__getitem__)[: size.devices])

    def give(self, size: Size, devices: Devices, sign: int = 1) -> None:
        self.amounts = [a + sign * b for a, b in zip(self.amounts, size.amounts, strict=True)]
        self.give_devices(size, devices, sign)

    def give_devices(self, size: Size, devices: Devices, sign: int = 1) -> None:
        for device in devices:
            self.devices[device] += sign * size.per_device

    def keep_for(self, size: Size) -> None:
        """Take the size, or as much of it as there is, from the devices nearest to having room."""
        if not size.devices:
            devices: Devices = ()
        elif self.fits(size):
            devices = self.tightest(size)
        else:
            emptiest = sorted(range(len(self.devices)), key=lambda index: -self.devices[index])
            devices = tuple(emptiest[: size.devices])
        self.give(size, devices, -1)
        self.amounts = [max(amount, 0) for amount in self.amounts]
        self.devices = [max(free, 0) for free in self.devices]

    def for_one_task(self, size: Size, gpu: int, whole_device: int) -> list[int]:
        """The amounts, with only the GPU that one task could get: whole devices or part of one."""
        whole = self.devices.count(whole_device) * whole_device
        amounts = self.amounts.copy()
        amounts[gpu] = (size.per_device == whole_device and whole) or max([0, *self.devices])
        return amounts

    def within(self, other: Self) -> "Room":
        return Room(
            list(map(min, self.amounts, other.amounts)), list(map(min, self.devices, other.devices))
        )
