"""The machines that the server has seen, and the back end that they came from."""

import json
import sqlite3
from collections.abc import Iterable

from evenhand.backends.contract import MachineReport
from evenhand.model.house_rules import Moment, WindowConfig
from evenhand.model.machines import Machine
from evenhand.service.store.database import storable


class KnownMachines:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def server(self) -> tuple[str, str]:
        """An id that no other state folder has, and the name of the last back end."""
        id, backend = self._db.execute("SELECT id, backend FROM server").fetchone()
        return id, backend

    def change_backend(self, name: str) -> None:
        self._db.execute("UPDATE server SET backend = ?", (name,))
        self._db.execute("DELETE FROM machines")

    def all(self) -> list[MachineReport]:
        rows = self._db.execute("SELECT name, capacity, gpu_model, address FROM machines")
        return [
            MachineReport(Machine(name, json.loads(capacity), model), address)
            for name, capacity, model, address in rows
        ]

    def save(self, reports: Iterable[MachineReport]) -> None:
        for report in reports:
            machine = report.machine
            # Another computer has no record of the last one's runs, and would start them again.
            self._db.execute(
                "UPDATE runs SET is_restored = 1 WHERE machine = ?1 AND ended IS NULL AND ?2 != ''"
                " AND (SELECT computer FROM machines WHERE name = ?1) NOT IN ('', ?2)",
                (machine.name, report.computer),
            )
            self._db.execute(
                "INSERT INTO machines VALUES (?, ?, ?, ?, NULL, ?5) ON CONFLICT DO UPDATE SET"
                " capacity = excluded.capacity, gpu_model = excluded.gpu_model,"
                " address = excluded.address, computer = iif(?5 = '', computer, ?5)",
                (
                    machine.name,
                    json.dumps(dict(machine.capacity)),
                    machine.gpu_model,
                    report.address,
                    report.computer,
                ),
            )

    def remove(self, name: str) -> None:
        self._db.execute("DELETE FROM machines WHERE name = ?", (name,))

    def windows(self, now: float) -> dict[str, WindowConfig]:
        """The windows that were added by command, and have not ended."""
        rows = self._db.execute("SELECT name, settings FROM windows WHERE ends > ?", (now,))
        found = {name: json.loads(settings) for name, settings in rows}
        return {
            name: WindowConfig.parse(each | {"start": Moment(*each["start"])}, name)
            for name, each in found.items()
        }

    def set_window(self, name: str, window: WindowConfig | None, now: float) -> None:
        self._db.execute("DELETE FROM windows WHERE name = ? OR ends <= ?", (name, now))
        if window:
            settings = json.dumps({key: v for key, v in vars(window).items() if v is not None})
            self._db.execute("INSERT INTO windows VALUES (?, ?, ?)", (name, window.ends, settings))

    def drained(self) -> dict[str, str]:
        query = "SELECT name, drained FROM machines WHERE drained IS NOT NULL"
        return dict(self._db.execute(query))

    def set_drained(self, name: str, reason: str | None) -> None:
        query = "UPDATE machines SET drained = ? WHERE name = ?"
        self._db.execute(query, (reason and storable(reason), name))
