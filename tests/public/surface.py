"""Everything that is public, one fact on each line. The release's promise is that none goes."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import get_args, get_origin, get_type_hints
from unittest.mock import Mock

import typer

import evenhand
from evenhand.cli.app import app
from evenhand.engine.policy import POLICIES, OrderName, PlacementName, WhenBlocked
from evenhand.model.config import Config
from evenhand.model.documents import Document
from evenhand.model.pipeline import Pipeline
from evenhand.model.scenario import Scenario
from evenhand.service.server.app import create_app
from evenhand.traces.inspection import Inspection
from tests.public import slurm_options

SNAPSHOT = Path(__file__).with_name("surface.txt")
DOCUMENTS = {"evenhand.toml": Config, "pipeline": Pipeline, "scenario": Scenario}


def commands(group=None, path=()):
    """Each command's words, and the command."""
    for name, command in (group or typer.main.get_command(app)).commands.items():
        is_group = hasattr(command, "commands")
        if not is_group or command.invoke_without_command:
            yield " ".join((*path, name)), command
        if is_group:
            yield from commands(command, (*path, name))


def parameters(command, kind):
    visible = (each for each in command.params if not getattr(each, "hidden", False))
    return [each for each in visible if each.param_type_name == kind]


def _command_facts():
    for command, options in slurm_options.OPTIONS.items():
        for each in (each for each in options if each.support != "refused"):
            yield from (f"slurm {command}: {flag}" for flag in each.spellings.split(", "))
    for words, command in commands():
        for position, each in enumerate(parameters(command, "argument")):
            yield f"command {words}: argument {position} takes {each.nargs}"
        for each in parameters(command, "option"):
            kind = "flag" if each.is_flag else "values" if each.multiple else "value"
            default = "" if each.default in (None, False) else f" = {each.default!r}"
            yield from (f"command {words}: {kind} {flag}{default}" for flag in each.opts)
        required = (each.opts[-1] for each in command.params if each.required)
        yield f"command {words} requires: {', '.join(required)}"


def keys(document, prefix=""):
    """Each key's path, and its field."""
    for name, field in document.model_fields.items():
        kind, inner = get_origin(field.annotation), (field.annotation, *get_args(field.annotation))
        tables = [each for each in inner if inspect.isclass(each) and issubclass(each, Document)]
        if tables:
            step = {dict: ".NAME.", list: "[]."}.get(kind, ".")
            yield from keys(tables[0], prefix + name + step)
        else:
            yield prefix + name, field


def _key_facts():
    for name, document in DOCUMENTS.items():
        for path, field in keys(document):
            default = field.get_default(call_default_factory=True)
            yield f"{name}: {path} " + ("required" if field.is_required() else f"= {default!r}")


def openapi():
    return create_app(Mock(), Mock(), Mock()).openapi()


def json_type(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(json_type, schema["anyOf"]))
    if inner := schema.get("items") or schema.get("additionalProperties"):
        return f"{schema['type']} of {json_type(inner)}"
    return schema.get("type", "text")


def routes():
    """Each route, its description, and the types of its body and its reply."""
    for path, methods in openapi()["paths"].items():
        for method, route in methods.items():
            bodies = route.get("requestBody", {}), route["responses"]["200"]
            types = [
                "".join(
                    json_type(each.get("schema", {})) for each in body.get("content", {}).values()
                )
                for body in bodies
            ]
            yield f"{method.upper()} {path}", route, *types


def _route_facts():
    schemas = openapi()["components"]["schemas"]
    for name, route, body, reply in routes():
        required = [each["name"] for each in route.get("parameters", ()) if each["required"]]
        required += schemas[body].get("required", []) if body else []
        yield f"route {name}: {body or 'nothing'} to {reply}, requires: {', '.join(required)}"
        for each in route.get("parameters", ()):
            yield f"route {name}: {each['name']} is {json_type(each['schema'])}"
    for name, schema in schemas.items():
        for key, each in schema["properties"].items():
            yield f"json {name}.{key}: {json_type(each)}"
            yield from (f"json {name}.{key} may be {value}" for value in each.get("enum", ()))


def methods(kind):
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") and (
            inspect.isfunction(member) or isinstance(member, cached_property)
        ):
            yield name, member


def signature(function):
    """With no types, since their names are private."""
    given = inspect.signature(function).parameters.values()
    bare = (each.replace(annotation=each.empty) for each in given if each.name != "self")
    return inspect.Signature(list(bare))


def _call_facts(name, function):
    given = signature(function).parameters.values()
    for position, each in enumerate(given):
        place = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {position}"
        yield f"python {name}: {each} {place}"
    required = (each.name for each in given if each.default is each.empty)
    yield f"python {name} requires: {', '.join(required)}"


def _result_facts(kind, seen):
    """The attributes of every class that a call can return, however deep."""
    for inner in get_args(kind):
        yield from _result_facts(inner, seen)
    if not getattr(kind, "__module__", "").startswith("evenhand") or kind in seen:
        return
    seen.add(kind)
    for name, inner in get_type_hints(kind).items():
        if not name.startswith("_"):
            yield f"python {kind.__name__}.{name}"
            yield from _result_facts(inner, seen)
    for name, member in methods(kind):
        yield f"python {kind.__name__}.{name}"
        if callable(member):
            yield from _call_facts(f"{kind.__name__}.{name}", member)


def calls():
    exports = {name: getattr(evenhand, name) for name in evenhand.__all__}
    yield from ((name, each) for name, each in exports.items() if inspect.isfunction(each))
    for kind in evenhand.Policy, evenhand.Executor, evenhand.Client:
        yield kind.__name__, kind
        if kind is not evenhand.Executor:
            yield from ((f"{kind.__name__}.{name}", each) for name, each in methods(kind))


def _python_facts():
    seen = {evenhand.Policy}
    yield from (f"python {name}" for name in evenhand.__all__)
    for name, function in calls():
        yield from _call_facts(name, function)
        if inspect.isfunction(function) and not name.startswith("Policy"):
            yield from _result_facts(get_type_hints(function)["return"], seen)
    yield from _result_facts(Inspection, seen)
    yield from (f"policy {name}" for name in POLICIES)
    for choice, names in (
        ("order", OrderName),
        ("placement", PlacementName),
        ("when_blocked", WhenBlocked),
    ):
        yield from (f"policy {choice} {name}" for name in get_args(names))


def facts():
    return {
        fact.strip()
        for part in (_command_facts, _key_facts, _route_facts, _python_facts)
        for fact in part()
    }


def broken(promised, present):
    """The facts that no longer hold. To require less than before is no break."""

    def required(fact):
        subject, found, names = fact.partition("requires:")
        return (subject, set(filter(None, map(str.strip, names.split(","))))) if found else None

    now = dict(filter(None, map(required, present)))
    return sorted(
        fact
        for fact in promised - present
        if not ((was := required(fact)) and was[0] in now and now[was[0]] <= was[1])
    )


def recorded():
    return set(SNAPSHOT.read_text().splitlines())
