"""A line that is read without Typer means what it does with it."""

import random

import pytest
import typer

from evenhand.cli import queue, submit
from evenhand.cli.app import app
from evenhand.cli.flags import parse_without_typer

VALUES = "2", "0.5", "x", "-1", "", "--", "-", "a=b", "--hold"


@pytest.mark.parametrize("command", [submit.submit, queue.queue], ids=["submit", "queue"])
def test_it_agrees_with_typer_or_leaves_the_line_to_it(command):
    rng, read = random.Random(1), 0
    reference = typer.main.get_command(app).commands[command.__name__]
    flags = [flag for each in reference.params for flag in each.opts if flag.startswith("-")]
    for _ in range(1500):
        words = [
            rng.choice(
                [rng.choice(flags), rng.choice(VALUES), f"{rng.choice(flags)}={rng.choice(VALUES)}"]
            )
            for _ in range(rng.randrange(5))
        ]
        plain = parse_without_typer(command, words, takes_a_command=command is submit.submit)
        if plain is not None:
            read += 1
            usual, found = (reference.make_context("x", list(each)).params for each in ([], words))
            found = {k: list(v) if isinstance(v, tuple) else v for k, v in found.items()}
            usual = {k: list(v) if isinstance(v, tuple) else v for k, v in usual.items()}
            assert usual | plain == found, words
    assert read > 500
