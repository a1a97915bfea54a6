"""The server's end of one machine's relay."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from evenhand.backends.contract import Exit, MachineReport
from evenhand.backends.ray.nodes import Node, last_line
from evenhand.backends.ray.relay import POLL_SECONDS, News, Order, Relay, Terms
from evenhand.model.errors import EvenhandError, ServiceError

_PATIENCE_SECONDS = 30.0
_NOT_STARTED = "Its relay has not started. Other Ray work may hold some of the machine."


class Link:
    def __init__(self, node: Node, terms: Terms) -> None:
        self.node = node
        self.report = MachineReport(node.machine, node.address, fault=_NOT_STARTED)
        self._terms = terms
        self._actor: Any = None
        self._orders: list[Order] = []
        self._has_orders, self._is_open = asyncio.Event(), asyncio.Event()

    def send(self, method: str, *arguments: Any, **options: Any) -> None:
        """Dropped while the link is down, since all orders are given again when it is back."""
        if self._is_open.is_set():
            self._orders.append((method, arguments, options))
            self._has_orders.set()

    async def call(self, method: str, *arguments: Any) -> Any:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while True:
                    await self._is_open.wait()
                    try:
                        return await getattr(self._actor, method).remote(*arguments)
                    except RayError as error:
                        if isinstance(error, RayTaskError) and isinstance(
                            error.cause, EvenhandError
                        ):
                            raise error.cause from None
                        await asyncio.sleep(0.2)
        raise ServiceError(f"The machine {self.node.machine.name} does not answer.")

    async def open(self) -> tuple[str, News]:
        while True:
            try:
                self._actor = await asyncio.to_thread(self._find_or_create)
                if opened := await self._actor.open.remote(self._terms):
                    conversation, news = opened
                    self.report = news.report
                    return conversation, news
                ray.kill(self._actor, no_restart=True)
            except RayError as error:
                fault = f"Its relay failed. Is evenhand installed there? {last_line(error)}"
                self.report = replace(self.report, fault=fault)
                await asyncio.sleep(2 if isinstance(error, ActorDiedError) else 0.2)

    async def run(self, connected: Callable[[], None], heard: Callable[[list[Exit]], None]) -> None:
        """`heard` is called whenever the report may have changed, with any exits."""
        while True:
            conversation, news = await self.open()
            self._orders.clear()
            self._is_open.set()
            connected()
            heard(news.exits)
            try:
                await self._converse(conversation, heard)
            except* (RayError, TimeoutError, ConnectionResetError):
                pass
            finally:
                self._is_open.clear()
            self.report = replace(self.report, fault="Its relay does not answer.")
            heard([])

    async def _converse(self, conversation: str, heard: Callable[[list[Exit]], None]) -> None:
        """One call is always open, and each takes the orders that have come since the last."""
        latest = 0

        async def exchange(number: int, orders: list[Order]) -> None:
            async with asyncio.timeout(POLL_SECONDS + _PATIENCE_SECONDS):
                news = await self._actor.exchange.remote(conversation, number, orders)
            if not news:
                raise ConnectionResetError
            self.report = news.report
            heard(news.exits)
            # Long enough for the orders that these exits lead to.
            await asyncio.sleep(0.001)
            if number == latest:
                self._has_orders.set()

        async with asyncio.TaskGroup() as calls:
            while True:
                self._has_orders.clear()
                orders, self._orders = self._orders, []
                calls.create_task(exchange(latest, orders))
                await self._has_orders.wait()
                latest += 1

    def _find_or_create(self) -> Any:
        """The relay claims the whole node, so Ray gives none of it to other work."""
        custom = dict(self.node.resources)
        actor: Any = ray.remote(Relay)
        return actor.options(
            name=f"relay-{self.node.id}",
            namespace=namespace(self._terms),
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            enable_task_events=False,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.node.id, soft=False),
            num_cpus=custom.pop("CPU"),
            num_gpus=custom.pop("GPU", 0),
            memory=int(custom.pop("memory", 0)) or None,
            resources=custom,
        ).remote(self.node, self._terms)


def namespace(terms: Terms) -> str:
    return f"evenhand-{terms.server}"
