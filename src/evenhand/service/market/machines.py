"""The parts of machines that are given to the market."""

from evenhand.market.auction import Venue
from evenhand.model.config import Config
from evenhand.model.resource_names import CPU, MEMORY
from evenhand.service.scheduling.fleet import Fleet


class MarketMachines:
    """The market's part of each machine, and why any cannot be used."""

    def __init__(self, fleet: Fleet, config: Config) -> None:
        self.venues: dict[str, Venue] = {}
        self.cpus: dict[str, list[int]] = {}
        """Each machine's CPU numbers. Machines declared on one computer get different ones."""
        self.faults: dict[str, str] = {}
        taken: dict[str, int] = {}
        for name, part in config.market.machines.items() if config.market else ():
            report = fleet.reports.get(name)
            capacity = report.machine.capacity if report else {}
            all_cpus, all_memory = capacity.get(CPU, 0), capacity.get(MEMORY, 0)
            cpus = part.cpu or int(all_cpus)
            memory = (
                all_memory * cpus / max(all_cpus, cpus, 1) if part.memory is None else part.memory
            )
            self.venues[name] = Venue(max(cpus, 1), memory, part.speed)
            first = taken.get(report.address, 0) if report else 0
            self.cpus[name] = list(range(first, first + min(cpus, int(all_cpus))))
            if not report:
                self.faults[name] = "The server has no machine of that name."
                continue
            taken[report.address] = first + cpus
            if report.fault:
                self.faults[name] = f"It is down. {report.fault}"
            elif not 0 < cpus <= all_cpus or memory > all_memory:
                self.faults[name] = "The market is given more than the machine has."
            elif not report.weighable_cpus:
                self.faults[name] = "Weights cannot be enforced there: they need control groups."
            elif first + cpus > report.weighable_cpus:
                self.faults[name] = "Weights cannot be enforced there: it has too few real CPUs."
