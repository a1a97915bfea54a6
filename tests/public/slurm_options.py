"""docs/slurm-options.md, from the tables that Slurm's commands read their lines with."""

from pathlib import Path

from evenhand.slurm import accounts, job_options, sacct, scancel, scontrol, sinfo, squeue

PAGE = Path(__file__).parents[2] / "docs" / "slurm-options.md"
_INTRODUCTION = """# Slurm's options

`make reference` writes this page from the code. [Move from Slurm](from-slurm.md) has the rest."""
_COMMON = [
    each
    for each in job_options.OPTIONS["sbatch"]
    if all(each in own for own in job_options.OPTIONS.values())
]
OPTIONS = {
    "sbatch, srun and salloc": _COMMON,
    **{
        name: [each for each in own if each not in _COMMON]
        for name, own in job_options.OPTIONS.items()
    },
    **{
        module.__name__.rpartition(".")[2]: module.OPTIONS
        for module in (squeue, sacct, scancel, sinfo, scontrol)
    },
    "sacctmgr": accounts.SACCTMGR_OPTIONS,
    "sshare": accounts.SSHARE_OPTIONS,
}


def _words(words):
    return ", ".join(f"`{each}`" for each in words)


def _fields(fields):
    return _words(
        " ".join(f"%{n}" if len(n) == 1 else n for n in each.names.split()) for each in fields
    )


MORE = {
    "squeue": f"Fields: {_fields(squeue.FIELDS)}.",
    "sinfo": f"Fields: {_fields(sinfo.FIELDS)}.",
    "sacct": f"Fields: {_words(each.title for each in sacct.FIELDS)}.",
    "scontrol": f"Actions: {_words(scontrol.ACTIONS)}. It shows {_words(scontrol.SHOWN)}. "
    f"It updates a machine's `State`, and a job's {_words(scontrol.JOB_KEYS)}.",
}


def page():
    parts = [_INTRODUCTION]
    for command, options in OPTIONS.items():
        rows = {}
        for each in options:
            rows.setdefault((each.support, each.note), []).append(each.spellings.replace(",", ""))
        lines = [f"| {_words(names)} | {' | '.join(key)} |" for key, names in sorted(rows.items())]
        table = "\n".join(["| Options | Support | Notes |", "|---|---|---|", *lines])
        parts += filter(None, [f"## {command}", table, MORE.get(command)])
    return "\n\n".join(parts) + "\n"
