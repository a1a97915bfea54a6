"""From the arguments that a program gives to the messages that submit and edit jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evenhand.model.resource_names import CPU, GPU, MEMORY, parse_gpu_models
from evenhand.protocol import messages as api
from evenhand.protocol.job_request import (
    in_seconds,
    listed,
    moment,
    request_of,
    size_in_bytes,
    split_names,
)

_DEPENDENCIES = "after", "after_any", "after_failure"


def submission_of(command: Sequence[str | Path], **options: Any) -> api.Submission:
    """A `Submission`, from the arguments of `Client.submit`."""
    return api.Submission(**request_of(command, **options))


def edit_of(**options: Any) -> api.Edit:
    """An `Edit`, from the arguments of `Client.update`."""
    given = {name: value for name, value in options.items() if value is not None}
    amounts = {name: given.pop(name) for name in (CPU, MEMORY, GPU) if name in given}
    if MEMORY in amounts:
        amounts[MEMORY] = size_in_bytes(amounts[MEMORY])
    given["resources"] = amounts | dict(given.get("resources", {})) or None
    if "gpu_model" in given:
        given["gpu_models"] = list(parse_gpu_models(given.pop("gpu_model")))
    if "time_limit" in given:
        given["time_limit"] = in_seconds(given["time_limit"], "time limit")
    given |= {name: listed(given[name]) for name in _DEPENDENCIES if name in given}
    given["begin"] = moment(given.get("begin"), "begin")
    if "partition" in given:
        given["partitions"] = split_names(given.pop("partition"))
    given |= {
        name: ",".join(listed(given[name])) for name in ("only_on", "not_on") if name in given
    }
    return api.Edit(**given)


def batch_of(jobs: Sequence[Mapping[str, Any]]) -> api.Batch:
    """A `Batch`, in which the variables that all the jobs share are sent once."""
    submissions = [submission_of(**job) for job in jobs]
    shared = dict(submissions[0].environment) if submissions else {}
    for each in submissions:
        shared = dict(shared.items() & each.environment.items())
    own = (dict(each.environment.items() - shared.items()) for each in submissions)
    return api.Batch([replace(each, environment=next(own)) for each in submissions], shared)
