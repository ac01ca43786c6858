"""Training with one short stage in place of five, for where each message takes seconds."""

from hushfed.task.jobs.train.job import TrainJob


class ShortJob(TrainJob):
    def __init__(self, study, model=None):
        super().__init__(study, model)
        self.stages = [stage for stage in self.stages if stage.name in ("survey", "training")]

    def trials(self):
        trials = super().trials()
        return {stage.name: trials[stage.name] for stage in self.stages}
