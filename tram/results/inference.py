"""The methods of a fit that test and diagnose."""

from tram.results.fit import Fit


class Inference(Fit):
    pass
