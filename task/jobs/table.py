"""The jobs, by name. A site runs only those in its own table, so no code ever crosses."""

from pkgutil import resolve_name
from typing import Any

from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Job
from hushfed.task.model import Model
from hushfed.task.study import Study

# By where to find them, so that a run loads only its own.
JOBS = {
    "train": "hushfed.task.jobs.train.job:TrainJob",
    "describe": "hushfed.task.jobs.describe.job:DescribeJob",
    "estimate": "hushfed.task.jobs.estimate.job:EstimateJob",
    "evaluate": "hushfed.task.jobs.evaluate.job:EvaluateJob",
}


def job_class(study: Study) -> type[Job]:
    if study.job not in JOBS:
        raise InputError(f"job must be one of {', '.join(JOBS)}, not {study.job!r:.60}")
    found: type[Job] = resolve_name(JOBS[study.job])
    return found


def job_for(study: Study, model: Model | None = None) -> Job:
    """The study's job, or an `InputError` that says what the study lacks."""
    return job_class(study)(study, model)


def overridden(study: Study, **settings: Any) -> Study:
    """With these keys changed. One that the study's job would ignore is refused."""
    study = study.replace(**settings)
    for key in job_class(study).ignores:
        if settings.get(key) is not None:
            raise InputError(f"{key} is for training, and the job {study.job} chooses its own")
    return study
