"""The file around a saved model: its version and checksum, and how it is written and read."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tram import __version__
from tram.errors import DataError, FormulaError, OptionError
from tram.saving.codec import decode, encode
from tram.saving.kinds import contents, rebuilt
from tram.spelling import spelled

FORMAT = 1
_MARK = "tram model"


@spelled
def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, without its rows. If that fails, a file already at ``path`` stays as it was."""
    model = encode(contents(result))
    document = {"type": _MARK, "format": FORMAT, "tram": __version__, "sha256": _checksum(model), "model": model}
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(_dumps(document) + "\n")
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


@spelled
def load(path: str | os.PathLike[str], env: Mapping[str, Any] | None = None) -> Any:
    """Read a fit that ``save`` wrote. It predicts and summarises as before, but has no fitted rows.

    Parameters
    ----------
    env : mapping, optional
        Your own functions that the formula calls, under the names it uses: ``{"dose": dose}``.
        The file can call these and the formula functions, and nothing else.
    """
    if env is not None and not isinstance(env, Mapping):
        raise OptionError(f"env must be a dict from names to functions, not {type(env).__name__}.")
    model = _read(Path(path))
    try:
        result = rebuilt(decode(model, env or {}))
        result.summary()  # parts that do not fit together must fail here, not in some later call
    except FormulaError:
        raise
    except Exception as error:
        raise _damaged(path, f"its contents are not a model ({type(error).__name__}: {error})") from error
    return result


def _read(path: Path) -> Any:
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("type") != _MARK:
            raise DataError(f"'{path}' is not a saved tram model. Load a file that save() wrote.")
        version = document.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise DataError(
                f"'{path}' has format {version}, from a newer version of tram. This one, {__version__}, "
                f"reads up to format {FORMAT}. Upgrade tram."
            )
        intact = version == FORMAT and document.get("sha256") == _checksum(document.get("model"))
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is cut short, or is not JSON ({error})") from None
    if not intact:
        raise _damaged(path, "it was changed after it was saved")
    return document.get("model")


def _damaged(path: object, cause: str) -> DataError:
    return DataError(f"'{path}' is damaged or no saved model: {cause}. Use another copy, or save the fit again.")


def _dumps(value: Any) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":"))


def _checksum(model: Any) -> str:
    """Of the values, so that another tool may lay the file out afresh. It finds accidents; it is no signature."""
    return hashlib.sha256(json.dumps(model, allow_nan=False, sort_keys=True).encode()).hexdigest()
