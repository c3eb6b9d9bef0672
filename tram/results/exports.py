"""The methods of a fit that draw it or write it to a file."""

from tram.results.fit import Fit


class Exports(Fit):
    pass
