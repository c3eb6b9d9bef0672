"""What ``fit()`` returns. It labels what the engine, the predictions and the inference compute."""

from tram.results.exports import Exports
from tram.results.inference import Inference
from tram.results.predictions import Predictions


class Results(Inference, Predictions, Exports):
    """A fitted transformation model. Signs are R's; vectors are Series and tables are DataFrames."""
