"""Commands that replay recorded jobs."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli.options import ConfigFile, Json, print_json
from evenhand.engine.policy import POLICIES
from evenhand.model.files import check_writable

commands = typer.Typer()

Jobs = Annotated[
    Path, typer.Argument(metavar="JOBS", help="jobs.csv, Parquet or a Google 2011 folder.")
]
Slot = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Decide only this often, such as 5m.")
]
SampleMachines = Annotated[
    int | None, typer.Option(metavar="N", help="Use N machines, drawn at random.")
]
Seed = Annotated[int, typer.Option(metavar="S", help="The seed of that draw.")]


@commands.command()
def simulate(
    jobs: Jobs,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="MACHINES", help="machines.csv. Default: the trace's own machines."),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(POLICIES)}.")
    ] = None,
    config: ConfigFile = None,
    slot: Slot = None,
    sample_machines: SampleMachines = None,
    seed: Seed = 0,
    schedule: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write one row for each run of a task.")
    ] = None,
    json: Json = False,
) -> None:
    """Replay recorded jobs under a policy."""
    from evenhand.api.simulate import simulate
    from evenhand.report.progress import progress_bar
    from evenhand.report.simulation import print_simulation

    check_writable(schedule, inputs=(jobs, cluster, config))
    with progress_bar("Replaying") as progress:
        simulation = simulate(
            jobs,
            cluster,
            policy=policy,
            config=config,
            slot=slot,
            sample_machines=sample_machines,
            seed=seed,
            progress=progress,
        )
    if schedule:
        simulation.write_schedule(schedule)
    print_json(simulation.to_dict()) if json else print_simulation(simulation)
