"""Design matrices: R's columns in R's order, under formulaic's names and with its contrasts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from tram import limits
from tram.arrays import Array
from tram.errors import DataError, FormulaError, LimitError, listing, warn
from tram.formula.syntax import Node
from tram.formula.terms import Expansion
from tram.formula.values import Factor, as_factor, doubtful_levels, fitted_codes, label, look_like_numbers


@dataclass(frozen=True)
class Variable:
    """``columns`` names its columns; for a factor, its contrasts, whose ``coding`` is None for treatment ones."""

    node: Node
    columns: tuple[str, ...]
    levels: tuple[str, ...] | None = None
    coding: Array | None = None

    @classmethod
    def learn(cls, node: Node, values: Any, n_rows: int) -> "Variable":
        name = node.label
        if not isinstance(values, Factor):
            if values.dtype == bool:  # a factor, as in R, but with formulaic's plain name
                return cls(node, (name,), ("False", "True"))
            return cls(node, (name,) if values.ndim == 1 else tuple(f"{name}[{k + 1}]" for k in range(values.shape[1])))
        levels = values.used()
        _check_levels(node, values, levels, n_rows)
        labels = tuple(map(label, levels))
        if values.contrasts is None:
            return cls(node, tuple(f"{name}[T.{level}]" for level in labels[1:]), labels)
        contrasts = values.contrasts
        try:
            if not isinstance(contrasts, Contrasts):
                contrasts = CustomContrasts(contrasts)
            elif isinstance(contrasts, TreatmentContrasts) and label(contrasts.base) in labels:
                contrasts = replace(contrasts, base=label(contrasts.base))
            coding = contrasts.get_coding_matrix(list(labels)).astype(float)
        except Exception as error:  # formulaic's errors here have no common base
            raise FormulaError(
                f"The contrasts of {name} do not suit its levels {listing(labels)} ({error}). "
                f"Write, for example, C(x, contr.sum) or C(x, Treatment({labels[-1]!r}))."
            ) from error
        form = contrasts.get_factor_format(labels)
        return cls(
            node, tuple(form.format(name=name, field=each) for each in coding.columns), labels, coding.to_numpy(float)
        )

    def read(self, values: Any, index: pd.Index) -> Array:
        """A factor's codes among the fitted levels, or numbers with one row a column."""
        name = self.node.label
        if self.levels is None:
            if isinstance(values, Factor):
                raise DataError(f"'{name}' was numeric in the fit, but is text in the new data. Use pandas.to_numeric.")
            return np.atleast_2d(np.asarray(values, float).T)
        if self.levels == ("False", "True") and not isinstance(values, Factor):
            values = np.where(np.isin(values, (0, 1)), values, np.where(np.isnan(values), -1, 2)).astype(np.intp)
            values = Factor(values, (False, True, "another number"))
        return fitted_codes(name, as_factor(values), self.levels, index)

    def names(self, full: bool) -> tuple[str, ...]:
        return tuple(f"{self.node.label}[{level}]" for level in self.levels or ()) if full else self.columns

    def expand(self, read: Array, full: bool) -> Array:
        if self.levels is None:
            return read
        if full or self.coding is None:
            return read == np.arange(not full, len(self.levels))[:, None]
        return self.coding.T[:, read]


def _check_levels(node: Node, values: Factor, levels: list[Any], n_rows: int) -> None:
    name = node.label
    if values.guessed and len(levels) > 6 and look_like_numbers(levels):
        raise DataError(
            f"'{name}' holds numbers stored as text ({listing(levels, 3)}), so each would be a level of its own. "
            f"Convert it with pandas.to_numeric, or write factor({node.text}) if they are categories."
        )
    if len(levels) > min(limits.COLUMNS, max(0.9 * n_rows, 20)):
        raise LimitError(
            f"'{name}' has {len(levels):,} levels in {n_rows:,} rows, like an ID; the limit is {limits.COLUMNS:,} "
            "and nine tenths of the rows. Leave it out, group its levels, or give it as cluster=."
        )
    if values.guessed and (doubtful := doubtful_levels([label(level) for level in levels])):
        warn(
            f"'{name}' has the text {listing(doubtful)}, and each is taken as a level of its own. Set blanks to NaN "
            f"and unify the spellings, or write factor({node.text}) if this is meant."
        )


@dataclass(frozen=True)
class Term:
    """``full`` says for each variable whether it gets a column for every level, not contrasts."""

    name: str
    variables: tuple[int, ...]
    full: tuple[bool, ...]


@dataclass(frozen=True)
class Design:
    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]
    intercept: bool

    @classmethod
    def learn(
        cls, expansion: Expansion, values: Mapping[str, Any], n_rows: int, own_intercept: bool = False
    ) -> "Design":
        """Without ``own_intercept`` the baseline holds it: there is no column, and ``0 +`` changes nothing."""
        nodes = {node.text: node for term in expansion.terms for node in term}
        variables = tuple(Variable.learn(node, values[text], n_rows) for text, node in nodes.items())
        position = {text: index for index, text in enumerate(nodes)}
        spanned = expansion.intercept or not own_intercept
        intercept = expansion.intercept and own_intercept
        terms: list[Term] = []
        earlier: list[frozenset[int]] = []
        for factors in expansion.terms:
            members = tuple(position[node.text] for node in factors)
            full = []
            for member in members:
                # R's rule: contrasts suffice if the term without this factor is part of an earlier one.
                rest, is_factor = frozenset(members) - {member}, variables[member].levels is not None
                covered = not is_factor or (any(rest <= other for other in reversed(earlier)) if rest else spanned)
                spanned |= is_factor and not rest
                full.append(not covered)
            if all(full):
                intercept, spanned = False, True
            terms.append(Term(":".join(node.label for node in factors), members, tuple(full)))
            earlier.append(frozenset(members))
        design = cls(variables, tuple(terms), intercept)
        design._check_size()
        return design

    def _check_size(self) -> None:
        widths = {term.name: prod(map(len, self._name_parts(term))) for term in self.terms}
        if len(widths) < len(self.terms):
            names = pd.Index([term.name for term in self.terms])
            raise FormulaError(f"Two terms would be named {listing(names[names.duplicated()])}. Rename the column.")
        if sum(widths.values()) > limits.COLUMNS:
            raise LimitError(
                f"The design would have {sum(widths.values()):,} columns, above the limit of {limits.COLUMNS:,}; most "
                f"come from '{max(widths, key=widths.__getitem__)}'. Group its levels, or use fewer interactions."
            )

    def _name_parts(self, term: Term) -> list[tuple[str, ...]]:
        return [self.variables[member].names(full) for member, full in zip(term.variables, term.full)]

    @cached_property
    def term_columns(self) -> dict[str, range]:
        """Each term's positions among the columns."""
        columns, start = {}, int(self.intercept)
        for term in self.terms:
            columns[term.name] = range(start, start := start + prod(map(len, self._name_parts(term))))
        return columns

    @cached_property
    def names(self) -> list[str]:
        # The first variable of an interaction varies fastest.
        crossed = (product(*self._name_parts(term)[::-1]) for term in self.terms)
        return ["Intercept"] * self.intercept + [":".join(parts[::-1]) for term in crossed for parts in term]

    def read(self, values: Mapping[str, Any], index: pd.Index) -> list[Array]:
        return [variable.read(values[variable.node.text], index) for variable in self.variables]

    def matrix(self, read: list[Array], n_rows: int) -> Array:
        """One row a design column."""
        if n_rows * len(self.names) > limits.DESIGN_CELLS:
            raise LimitError(
                f"The design would hold {n_rows:,} rows by {len(self.names):,} columns, above the limit of "
                f"{limits.DESIGN_CELLS:,} numbers. Group the levels of large factors, or pass a Dask frame."
            )
        matrix = np.empty((len(self.names), n_rows))
        matrix[: self.intercept] = 1
        for term, columns in zip(self.terms, self.term_columns.values()):
            matrix[columns.start : columns.stop] = self.term_matrix(term, read)
        return matrix

    def term_matrix(self, term: Term, read: Any) -> Array:
        parts = [self.variables[member].expand(read[member], full) for member, full in zip(term.variables, term.full)]
        return reduce(lambda fast, slow: (slow[:, None] * fast).reshape(len(slow) * len(fast), fast.shape[1]), parts)
