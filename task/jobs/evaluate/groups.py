"""The groups that `by` makes: their names, and which one each row is in."""

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.cells import code_count
from hushfed.task.data.records import Records, table_features
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.tables import read_table

MAX_GROUPS = 50
OTHERS = "(other or missing)"


def hashes_groups(study: Study) -> bool:
    """Whether `by` is a column that the saved model reads by hash buckets, not by a list."""
    by, inputs = study.column_named(study.by), study.scored.inputs if study.scored else 0
    return by in list(study.columns)[:inputs] and not study.columns[by].categories


class Groups:
    """One for each listed category, and a last for every other row, so that they add up to all.

    Categories that share a hash bucket cannot be told apart, and make one group.
    """

    def __init__(self, study: Study) -> None:
        by = study.column_named(study.by)
        if by is None:
            raise InputError("by must be a column of categories, and not the label")
        column = study.columns[by]
        listed = column.categories or (study.scored.groups if study.scored else ())
        if not 0 < len(listed) <= MAX_GROUPS:
            raise InputError(
                f"list the groups, up to {MAX_GROUPS}, in a study, under [columns]: "
                f'{by} = {{ categories = ["one", "another"] }}'
            )
        alone = Study(columns={"by": column})
        codes = table_features(read_table({"by": list(listed)}), alone).codes[:, 0]
        sharing: dict[int, list[str]] = {}
        for code, name in zip(codes.tolist(), listed, strict=True):
            sharing.setdefault(code, []).append(name)
        self.names = [*(" or ".join(names) for names in sharing.values()), OTHERS]
        self._position = list(study.categories).index(by)
        self._of_code = np.full(code_count(column), len(sharing))
        self._of_code[list(sharing)] = np.arange(len(sharing))

    def of(self, records: Records) -> NDArray[np.intp]:
        return np.asarray(self._of_code[records.codes[:, self._position]])
