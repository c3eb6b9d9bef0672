"""The ordinary likelihood of each partition, summed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import pandas as pd
from scipy import sparse

from tram.arrays import Array
from tram.distributions import Distribution
from tram.engine.covariance import cluster_totals, meat
from tram.engine.likelihood import Likelihood
from tram.engine.newton import Evaluation
from tram.partitioned.source import Part, Source
from tram.specification import Specification

T = TypeVar("T")


@dataclass(frozen=True)
class PartitionedLikelihood:
    source: Source
    spec: Specification
    mean_weight: float

    def using(self, distribution: Distribution) -> "PartitionedLikelihood":
        return replace(self, spec=replace(self.spec, layout=replace(self.spec.layout, distribution=distribution)))

    def _each(self, job: Callable[[Likelihood, Part], T]) -> list[T]:
        spec = self.spec

        def on_part(part: Part) -> T | None:
            part = part.complete(spec.recipe)
            return job(Likelihood.of(spec.layout, part.sample(spec)), part) if len(part.rows) else None

        return [each for each in self.source.map(on_part) if each is not None]

    def value(self, params: Array) -> float:
        return sum(self._each(lambda likelihood, _: likelihood.value(params)))

    def evaluate(self, params: Array) -> Evaluation:
        return reduce(operator.add, self._each(lambda likelihood, _: likelihood.evaluate(params)))

    def meat(self, params: Array, clustered: bool) -> tuple[Any, int | None]:
        """The middle of the sandwich, and the number of clusters. A cluster may span partitions."""
        if not clustered:
            return reduce(operator.add, self._each(lambda likelihood, _: meat(likelihood.scores(params)))), None

        def by_cluster(likelihood: Likelihood, part: Part) -> tuple[pd.Series, Any]:
            codes, labels = pd.factorize(part.cluster)
            return pd.Series(labels), sparse.csr_array(cluster_totals(likelihood.scores(params), codes))

        labels, totals = zip(*self._each(by_cluster))
        codes, found = pd.factorize(pd.concat(labels))
        return (meat(sparse.vstack(totals), codes) if len(found) > 1 else None), len(found)
