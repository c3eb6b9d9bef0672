"""What is kept of each kind of result."""

from typing import Any

from tram.errors import OptionError
from tram.results import Results


def contents(result: Any) -> dict[str, Any]:
    if not isinstance(result, Results):
        raise OptionError(f"save() takes what fit() returns, not {type(result).__name__}.")
    return {"spec": result.spec, "estimate": result.estimate, "null": result._null}


def rebuilt(kept: dict[str, Any]) -> Any:
    result = Results(kept["spec"], kept["estimate"])
    result._null = kept["null"]
    return result
