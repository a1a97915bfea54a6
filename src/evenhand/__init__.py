"""Share unequal machines fairly. Everything public is exported here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenhand.api.allocate import allocate as allocate
    from evenhand.api.compare import Comparison as Comparison
    from evenhand.api.compare import compare as compare
    from evenhand.api.market import MarketSolution as MarketSolution
    from evenhand.api.market import solve_market as solve_market
    from evenhand.api.plan import Plan as Plan
    from evenhand.api.plan import plan as plan
    from evenhand.api.simulate import simulate as simulate
    from evenhand.client import Client as Client
    from evenhand.client.executor import Executor as Executor
    from evenhand.client.executor import JobError as JobError
    from evenhand.engine.policy import Policy as Policy
    from evenhand.fairness.audit import Allocation as Allocation
    from evenhand.model.errors import EvenhandError as EvenhandError
    from evenhand.model.errors import InputError as InputError
    from evenhand.model.errors import ServiceError as ServiceError
    from evenhand.replay.simulation import Simulation as Simulation

# Imported on first use, so that client commands never load NumPy or Polars.
_HOMES = {
    "Allocation": "fairness.audit",
    "Client": "client",
    "Comparison": "api.compare",
    "EvenhandError": "model.errors",
    "Executor": "client.executor",
    "InputError": "model.errors",
    "JobError": "client.executor",
    "MarketSolution": "api.market",
    "Plan": "api.plan",
    "Policy": "engine.policy",
    "ServiceError": "model.errors",
    "Simulation": "replay.simulation",
    "allocate": "api.allocate",
    "compare": "api.compare",
    "plan": "api.plan",
    "simulate": "api.simulate",
    "solve_market": "api.market",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evenhand' has no attribute {name!r}")
    return getattr(import_module(f"evenhand.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
