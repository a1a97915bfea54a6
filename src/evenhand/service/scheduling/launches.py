"""What a back end needs in order to start one run."""

import math
import re
from functools import lru_cache

from evenhand.backends.contract import Launch
from evenhand.model.config import Config
from evenhand.model.resource_names import CPU, GPU, MEMORY
from evenhand.protocol.messages import Submission
from evenhand.protocol.slurm_variables import array_variables, job_variables, rank_variables
from evenhand.service.notation import expanded, files_of, parse_array
from evenhand.service.records import JobRecord, Run, Task

_NEVER_INHERITED = (
    *("EVENHAND_JOB_", "EVENHAND_ARRAY_", "EVENHAND_STEP_", "SLURM_ARRAY_"),
    *("EVENHAND_TOKEN", "RAY_AUTH_TOKEN"),
)
# Dropped when a job submits another. Outside a job, these are the submitter's own settings.
_SET_BY_PARENT_JOB = re.compile(
    r"(SLURMD?|PET|TORCHELASTIC|MASTER)_.*|CUDA_VISIBLE_DEVICES|NNODES|NPROC_PER_NODE"
    r"|(LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE)"
)


def launch_of(task: Task, run: Run, submission: Submission, master: str, config: Config) -> Launch:
    """The order that starts a run. `master` is the address of the task's first machine."""
    job, warning, hooks = task.job, submission.signal, config.hooks
    environment = _inherited(submission) | _own_variables(task)
    if run.port and not submission.as_slurm:
        environment |= _gang_variables(job, run, master)
    if submission.slurm_variables:
        environment |= _slurm_variables(task, run, submission)
    output, error = (None, None) if run.node else files_of(task, run.machine)
    return Launch(
        run=run.name,
        machine=run.machine,
        account=task.account,
        command=submission.command,
        folder=submission.folder,
        environment=environment,
        script=submission.script,
        umask=submission.umask,
        output=output,
        error=error,
        input=None if run.node else expanded(submission.input, task, run.machine),
        append=run.attempt > 1 or submission.append,
        separate_stderr=submission.separate_stderr,
        cpu=task.resources.get(CPU, 0),
        memory=task.resources.get(MEMORY, 0),
        devices=task.devices[run.node] if task.devices else [],
        time_limit=job.time_limit,
        eviction_grace=config.grace,
        most_log_bytes=int(config.limits.log_size),
        only_adopt=run.is_restored,
        guest=submission.guest,
        limit_is_edited=task.edited is not None,
        kill_after=job.kill_after,
        warning_signal=warning.signal if warning else None,
        warning_lead=warning.lead if warning else 0,
        warning_to=warning.to if warning else "handlers",
        requeues_at_limit="timeout" in (job.requeue_on or ()),
        only_steps=job.first_node_only and run.node > 0,
        stdin=None if run.node else submission.stdin,
        window=submission.window,
        reattach_time=config.reattach_time,
        rlimits=submission.rlimits,
        prolog=hooks.prolog,
        epilog=hooks.epilog,
        hook_timeout=hooks.timeout,
        hook_variables=hook_variables(task) if hooks.prolog or hooks.epilog else {},
    )


def hook_variables(task: Task) -> dict[str, str]:
    """What the admin's commands are told of a task."""
    job = task.job
    facts = {"NAME": job.name, "ACCOUNT": task.account, "USER": job.user, "TEAM": job.team or ""}
    facts |= {"MACHINES": ",".join(task.machines)}
    return _own_variables(task) | {f"EVENHAND_JOB_{name}": value for name, value in facts.items()}


def _inherited(submission: Submission) -> dict[str, str]:
    given = submission.environment
    kept = {name: value for name, value in given.items() if not name.startswith(_NEVER_INHERITED)}
    if "EVENHAND_JOB_ID" not in given and "SLURM_JOB_ID" not in given:
        return kept
    kept = {name: value for name, value in kept.items() if not _SET_BY_PARENT_JOB.fullmatch(name)}
    # The parent's own folder goes when the parent ends.
    if f"/evenhand-{given.get('EVENHAND_RUN')}-" in kept.get("TMPDIR", ""):
        del kept["TMPDIR"]
    return kept


def _own_variables(task: Task) -> dict[str, str]:
    variables = {
        "EVENHAND_JOB_ID": str(task.id),
        "EVENHAND_JOB_TASK_NUMBER": str(task.task_number),
        "EVENHAND_JOB_ATTEMPT": str(task.attempt),
    }
    if task.id.position is not None:
        variables["EVENHAND_ARRAY_JOB_ID"] = str(task.id.number)
        variables["EVENHAND_ARRAY_TASK_ID"] = str(task.id.position)
    return variables


def _gang_variables(job: JobRecord, run: Run, master: str) -> dict[str, str]:
    """torchrun reads its options from `PET_*`. With no launcher, PyTorch reads `RANK`."""
    options = {
        "MASTER_ADDR": master,
        "MASTER_PORT": str(run.port),
        "NODE_RANK": str(run.node),
        "NNODES": str(job.nodes),
        "NPROC_PER_NODE": str(max(1, int(job.resources.get(GPU, 0)))),
    }
    for_torchrun = {f"PET_{name}": value for name, value in options.items()}
    return options | for_torchrun | {"WORLD_SIZE": str(job.nodes), "RANK": str(run.node)}


def _slurm_variables(task: Task, run: Run, submission: Submission) -> dict[str, str]:
    job, labels = task.public(), dict(submission.labels)
    if not submission.as_slurm:
        # The first release gave the tasks this way, and its scripts count on the CPUs for each.
        tasks = (labels or submission.environment).get("SLURM_NTASKS", "")
        if is_counted := re.fullmatch("[1-9][0-9]{0,8}", tasks):
            labels["SLURM_NTASKS"] = tasks
        here = math.ceil(int(tasks) / job.nodes) if is_counted else 1
        labels["SLURM_CPUS_PER_TASK"] = str(max(math.ceil(job.resources.get(CPU, 0)) // here, 1))
        labels.setdefault("SLURM_SUBMIT_DIR", submission.folder)
    variables = job_variables(job, labels) | rank_variables(job, run.node, run.node, 0, [run.node])
    if job.devices and job.devices[run.node]:
        variables["SLURM_JOB_GPUS"] = ",".join(map(str, job.devices[run.node]))
    return variables | (_array_variables(submission.array) if submission.array else {})


@lru_cache(32)
def _array_variables(array: str) -> dict[str, str]:
    return array_variables(parse_array(array)[0])
