"""A job that the package does not have: each number's mean, overall and at each site."""

import numpy as np

from hushfed import InputError
from hushfed.dp.mechanisms.noise import average
from hushfed.task.data.declare import Needs
from hushfed.task.data.sums import Statistic
from hushfed.task.jobs.job import Job, Learner, Query, Question, Stage
from hushfed.task.jobs.result import Display, JobResult
from hushfed.task.validation import Document


class MeanQuery(Query):
    position: int


class CountAndSum(Statistic):
    """A unit adds 1, and its value rescaled from the declared range to [-1, 1]."""

    size, bound = 2, 2**0.5

    def __init__(self, position, low, high):
        self.position, self.low, self.high = position, low, high

    def total(self, sample):
        values = sample.numbers[:, self.position]
        values = np.interp(values[~np.isnan(values)], [self.low, self.high], [-1, 1])
        return np.array([len(values), values.sum()])

    def mean(self, total):
        return float(np.interp(total[1] / total[0], [-1, 1], [self.low, self.high]))


class Means(Document):
    overall: float
    by_site: dict[str, float]


class MeanResult(JobResult):
    def __init__(self, means):
        self.means = means

    @property
    def facts(self):
        return self.means

    def tables(self):
        groups = {None: self.means.overall} | self.means.by_site
        return {"means": [{"site": site, "mean": mean} for site, mean in groups.items()]}

    def display(self):
        rows = [[row["site"] or "all", f"{row['mean']:.2f}"] for row in self.tables()["means"]]
        return Display("Took a mean", "The mean", ["site", "mean"], rows)


class MeanLearner(Learner):
    def __init__(self, job, outlook):
        super().__init__(job, outlook)
        self.statistic = job.statistic(MeanQuery(position=0), None)

    def ask(self, stage):
        return Question(MeanQuery(position=0))

    def result(self):
        sites = np.nanmean([release.total for release in self.releases["each site"]], axis=0)
        by_site = dict(zip(self.outlook.sites, map(self.statistic.mean, sites), strict=True))
        overall = self.statistic.mean(average(self.releases["everyone"]).total)
        return MeanResult(Means(overall=overall, by_site=by_site))


class MeanJob(Job):
    needs = Needs(label=False)

    def __init__(self, study, model=None):
        super().__init__(study, model)
        self.ranges = [column.range for column in study.numbers.values()]
        if not (self.ranges and all(self.ranges)):
            raise InputError("a mean needs a number with a declared range")
        self.stages = [
            Stage("each site", MeanQuery, self.statistic, share=0.5, by_site=True),
            Stage("everyone", MeanQuery, self.statistic, share=None, attempts=8),
        ]

    def statistic(self, query, parameters):
        if not 0 <= query.position < len(self.ranges):
            raise ValueError("the study has no such number")
        return CountAndSum(query.position, *self.ranges[query.position])

    def learner(self, outlook):
        return MeanLearner(self, outlook)

    def stored_result(self, facts, arrays):
        return MeanResult(Means.model_validate(facts))
