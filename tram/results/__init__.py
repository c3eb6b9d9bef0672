"""What ``fit()`` returns. It labels what the engine, the predictions and the inference compute."""

from functools import wraps
from importlib import import_module
from typing import Any

from tram.formula.tables import is_lazy
from tram.results.exports import Exports
from tram.results.inference import Inference
from tram.results.predictions import Predictions


class Results(Inference, Predictions, Exports):
    """A fitted transformation model. Signs are R's; vectors are Series and tables are DataFrames."""

    @wraps(Predictions.predict)
    def predict(self, newdata: Any = None, *args: Any, **options: Any) -> Any:
        survey = self._model.survey if self._model is not None and newdata is None else None
        if survey is None and not is_lazy(newdata):
            return super().predict(newdata, *args, **options)
        lazy = import_module("tram.partitioned.predictions")
        light = Predictions(self.spec, self.estimate)  # the workers need no rows
        rows = lazy.fitted_rows(survey.source, self.spec.recipe) if survey else newdata
        return lazy.lazily(lambda part: light.predict(part, *args, **options), rows)
