"""What the coefficients of a fit say, in words."""

import re

from tram.results import Results

# By the name that `effects()` gives each reading.
_SAYS = {
    "odds ratio of Y <= y": "multiplies the odds that {y} is at or below any given value by {size}",
    "odds ratio of Y > y": "multiplies the odds that {y} is above any given value by {size}",
    "hazard ratio": "multiplies the cumulative hazard of {y} by {size}",
    "reverse-time hazard ratio": "raises the probability that {y} is at or below any given value to the power {size}",
    "shift in latent standard deviations": "shifts the normalised {y} by {size} standard deviations",
    "mean difference": "changes the mean of {y} by {size}",
    "median difference": "changes the median of {y} by {size}",
    "time ratio": "multiplies every quantile of {y} by {size}",
    "ratio of latent spreads": "multiplies the spread of the transformed {y} by {size}",
}
_OTHERWISE = "shifts {y} by {size} on the latent scale"


def sentences(fit: Results) -> list[str]:
    """One for each coefficient that can be read alone: its variables appear in no other term."""
    recipe, effects = fit.spec.recipe, fit.effects()
    variables = [variable.node for design in recipe.designs for variable in design.variables]
    mentions = [name for node in variables for name in node.names()]
    said = []
    for term, positions in recipe.term_columns.items():
        is_scale = positions.start >= len(recipe.shift.names)
        design, term = (recipe.scale, term.removeprefix("scl_")) if is_scale else (recipe.shift, term)
        node = next((each.node for each in design.variables if term in (each.node.label, each.node.text)), None)
        if node is None or any(mentions.count(name) > 1 for name in node.names()):
            continue
        if any(term in other.split(":") for other in design.term_columns if other != term):
            continue
        for name, row in effects.iloc[list(positions)].dropna().iterrows():
            level = re.fullmatch(r"(?s).*?\[T\.(.*)\]", str(name))
            if level or len(positions) == 1:
                subject = f"{term} = {level[1]}, against the reference level," if level else f"One unit more of {term}"
                said.append(f"{subject} {_says(fit.spec.response_name, *row)}.")
    return said


def _says(response: str, estimate: float, lower: float, upper: float, effect: str) -> str:
    # Enough digits to tell the three from one another, and from a ratio of 1.
    digits = next((n for n in range(3, 8) if len({f"{x:.{n}g}" for x in (estimate, lower, upper, 1)}) == 4), 3)
    phrase = _SAYS.get(effect, _OTHERWISE).format(y=response, size=f"{estimate:.{digits}g}")
    return f"{phrase} (95% interval {lower:.{digits}g} to {upper:.{digits}g})"
