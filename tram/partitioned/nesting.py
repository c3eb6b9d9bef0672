"""What ``anova`` needs to know of models whose rows are not in memory."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tram.errors import DataError
from tram.partitioned.sketch import Sketch
from tram.partitioned.source import Part

if TYPE_CHECKING:
    from tram.model import TransformationModel


def require_same_data(first: "TransformationModel", second: "TransformationModel") -> None:
    if first.survey is None or second.survey is None:
        raise DataError("One model was fitted on a Dask frame and one was not. Fit both on the same frame.")
    same = np.allclose(first.survey.fingerprint, second.survey.fingerprint, rtol=1e-12, atol=1e-9)
    if not same or first.spec.outcome.discrete != second.spec.outcome.discrete:
        raise DataError(
            f"The models differ in their rows ({first.counts.nobs:,} and {second.counts.nobs:,}), responses, weights "
            "or partitions. Drop the rows with missing values in any of them, and refit on one frame."
        )


def on_common_rows(*models: Any) -> list[Any]:
    """Stand-ins for the models, with their covariates on the rows of all their sketches."""
    ids = np.unique(np.concatenate([model.survey.fitted_ids for model in models]))

    def fetch(part: Part) -> Sketch:
        return Sketch.of(part, np.flatnonzero(np.isin(part.ids, ids)))

    def stand_in(model: Any) -> Any:
        recipe = model.spec.recipe
        rows = recipe.new_rows(recipe.scope(Sketch.join(model.survey.source.map(fetch)).data))
        return SimpleNamespace(spec=model.spec, constraints=model.constraints, frame=rows)

    return [stand_in(model) for model in models]
