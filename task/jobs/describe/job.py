"""The stages of the job `describe`."""

from typing import Any

from hushfed.task.data.declare import Needs
from hushfed.task.errors import InputError
from hushfed.task.jobs.describe.learner import DescribeLearner
from hushfed.task.jobs.describe.result import Description, DescriptionFacts
from hushfed.task.jobs.describe.subjects import Subjects
from hushfed.task.jobs.describe.sums import (
    COUNTING,
    DESCRIBING,
    MAX_EDGES,
    OUTLINE,
    UNIT_ROWS,
    CountQuery,
    OutlineQuery,
    Outlines,
    Tallies,
    TallyQuery,
    UnitCount,
)
from hushfed.task.jobs.job import ROUND_KEYS, Job, Outlook, Question, Stage
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.screening.stage import screened_encoding_stages, screened_encoding_trials
from hushfed.task.model import Model, Vector
from hushfed.task.study import Study

_OUTLINE_SHARE = 0.15
_MOST_VALUES, _MOST_LEVELS = 2_000_000, 1000


class DescribeJob(Job):
    needs = Needs(label=False, columns=False, levels=True, unlabelled=True)
    keys, ignores = ("by", "time"), ROUND_KEYS

    def __init__(self, study: Study, model: Model | None = None) -> None:
        super().__init__(study, model)
        self._subjects = subjects = Subjects(study)
        self._outlined = [*subjects.numbers, *([UNIT_ROWS] if study.unit else [])]
        if not subjects.every:
            self.stages = [Stage(COUNTING, CountQuery, lambda *_: UnitCount(), share=None)]
            return

        def outlines(query: OutlineQuery, _: Vector | None) -> Outlines:
            return Outlines(self._outlined, query.edges)

        def tallies(query: TallyQuery, _: Vector | None) -> Tallies:
            return Tallies(subjects, query, units=bool(study.unit))

        levels = max(len(subject.levels) for subject in subjects.every)
        if levels > _MOST_LEVELS or tallies(self._largest(), None).size > _MOST_VALUES:
            raise InputError(
                "the study has too many columns, categories and groups to describe at once. Leave "
                "out columns, or merge their categories"
            )
        stages = screened_encoding_stages(study)
        if self._outlined:
            stages.append(
                Stage(OUTLINE, OutlineQuery, outlines, _OUTLINE_SHARE, units="labelled or not")
            )
        self.stages = [
            *stages,
            Stage(DESCRIBING, TallyQuery, tallies, None, units="labelled or not"),
        ]

    def learner(self, outlook: Outlook) -> DescribeLearner:
        return DescribeLearner(self, outlook, self._subjects)

    def stored_result(self, facts: dict[str, Any], arrays: Arrays) -> Description:
        return Description(self.study, DescriptionFacts.model_validate(facts))

    def trials(self) -> dict[str, Question]:
        if not self._subjects.every:
            return {COUNTING: Question(CountQuery())}
        trials = screened_encoding_trials(self.study) | {DESCRIBING: Question(self._largest())}
        edges = dict.fromkeys(self._outlined, _EDGES)
        return trials | ({OUTLINE: Question(OutlineQuery(edges=edges))} if edges else {})

    def _largest(self) -> TallyQuery:
        numbers, times = self._subjects.numbers, _EDGES if self._subjects.time else ()
        return TallyQuery(edges=dict.fromkeys(numbers, _EDGES), moments=tuple(numbers), times=times)


_EDGES = tuple(map(float, range(MAX_EDGES)))
