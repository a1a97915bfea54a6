"""Writes docs/reference.md from the code, and adds what is new to the snapshot."""

import inspect
import json
from pathlib import Path

from evenhand.model.units import exact_amount, format_duration
from tests.public import slurm_options, surface

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"

_INTRODUCTION = """\
# Reference

`make reference` writes this page from the code. Everything on it is public, and keeps working in
later releases; so do the [file formats](files.md). Replies may gain keys. Anything else in the
package is private, and so are the constructors of results.

[Commands](#commands) · [Configuration](#configuration) · [Python](#python) · [HTTP](#http)

## Commands

Results go to stdout, and notices to stderr. The exit status is 2 for bad input, and 1 for any other
failure. `--json` always prints an object."""


def _table(headings, rows):
    lines = headings, ["---"] * len(headings), *rows
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def _placeholder(parameter):
    return parameter.metavar or parameter.name.upper()


def _option_row(option):
    value = "" if option.is_flag else f" {_placeholder(option)}"
    default = "required" if option.required else str(option.default or "")
    return f"`{', '.join(option.opts)}{value}`", default, option.help or ""


def _commands():
    first_with = {}
    for words, command in surface.commands():
        options = surface.parameters(command, "option")
        rows = tuple(_option_row(each) for each in options if each.name != "json")
        usage = [words, *map(_placeholder, surface.parameters(command, "argument"))]
        yield f"### `evenhand {' '.join(usage)}{' [--json]' * (len(options) - len(rows))}`"
        yield command.help
        if len(rows) > 1 and first_with.setdefault(rows, words) != words:
            yield f"Its options are those of `{first_with[rows]}`."
        elif rows:
            yield _table(("Option", "Default", "Meaning"), rows)


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    readers = " ".join(str(getattr(each, "func", "")) for each in field.metadata)
    if value and "duration" in readers:
        value = format_duration(value)
    elif value and "size" in readers:
        value = exact_amount(value, True)
    return "none" if value is None else f"`{json.dumps(value)}`"


def _configuration():
    yield "## Configuration"
    yield "The keys of evenhand.toml. [Files](files.md#evenhandtoml) leads to what each does."
    keys = surface.keys(surface.DOCUMENTS["evenhand.toml"])
    yield _table(("Key", "Default"), ((f"`{path}`", _default(field)) for path, field in keys))


def _python():
    yield "## Python"
    yield (
        "All of these are in `evenhand`. Bad input raises `InputError`, and a server's failure "
        "`ServiceError`; both are `EvenhandError`. A result's attributes are the keys of its JSON."
    )
    rows = []
    for name, function in surface.calls():
        call, text = f"{name}{surface.signature(function)}", inspect.getdoc(function) or ""
        if name.startswith("Client."):
            rows.append((f"`{call.removeprefix('Client.')}`", " ".join(text.split())))
        else:
            yield from (f"### `{name}`", f"`{call}`", text)
    yield _table(("Method", "Notes"), rows)


def _http():
    yield "## HTTP"
    yield (
        "`/v1/openapi.json` has the full schema. Times are seconds since 1970, and memory is in "
        "bytes. A request that is not carried out gets a `Refusal`."
    )
    rows = []
    for name, route, body, reply in surface.routes():
        query = (each["name"] for each in route.get("parameters", ()) if each["in"] == "query")
        notes = " ".join(route.get("description", "").split())
        rows.append((f"`{name}`", body or ", ".join(query), reply, notes))
    yield _table(("Route", "Body or query", "Reply", "Notes"), rows)
    schemas = surface.openapi()["components"]["schemas"]
    rows = [
        (name, ", ".join(f"`{key}`" for key in schema["properties"]))
        for name, schema in schemas.items()
    ]
    yield _table(("Object", "Keys"), rows)


def page():
    return (
        "\n\n".join((_INTRODUCTION, *_commands(), *_configuration(), *_python(), *_http())) + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
    slurm_options.PAGE.write_text(slurm_options.page())
    surface.SNAPSHOT.write_text("\n".join(sorted(surface.recorded() | surface.facts())) + "\n")
