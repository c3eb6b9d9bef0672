import datetime
import json
import os
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from saved.make_fixtures import BOSTON, CASES, ENV, FOLDER, numbers, schema

import tram
from tram.bases.axes import Axis
from tram.bases.base import Basis
from tram.distributions import Distribution
from tram.formula.syntax import parse
from tram.formula.transforms import Learned
from tram.saving import FORMAT, codec, files
from tram.saving.registry import CLASSES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def saved(path):
    tram.Lm("cmedv ~ rm", BOSTON).fit().save(path)
    return path


def round_trip(res, path, **options):
    res.save(path)
    return tram.load(path, **options)


def rewrite(path, change):
    """Edit a file's model, and give it the checksum that goes with the edit."""
    document = json.loads(path.read_text())
    change(dict(document["model"]["dict"]))
    path.write_text(json.dumps(document | {"sha256": files._checksum(document["model"])}))


def recipe_of(model):
    return model["spec"]["Specification"]["recipe"]["Recipe"]


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_fit_gives_the_same_numbers_and_the_same_file(name, path):
    data, model = CASES[name]
    res = model(data).fit()
    back, first = round_trip(res, path, env=ENV), path.read_text()
    json.loads(first, parse_constant=pytest.fail)
    assert type(back) is type(res) and str(back.summary()) == str(res.summary())
    np.testing.assert_equal(numbers(back, data), numbers(res, data))
    back.save(path)
    assert path.read_text() == first


@pytest.mark.parametrize("name", CASES)
def test_files_of_format_1_still_give_their_numbers(name):
    folder = FOLDER / "format1"
    found = numbers(tram.load(folder / f"{name}.json", env=ENV), CASES[name][0])
    for what, expected in json.loads((folder / "expected.json").read_text())[name].items():
        assert_allclose(found[what], expected, rtol=1e-7, atol=1e-10, err_msg=what)  # another BLAS rounds otherwise


def test_the_format_has_not_changed():
    """If this fails, raise FORMAT, teach load() the older one, and write new fixtures beside the old."""
    assert schema() == json.loads((FOLDER / f"format{FORMAT}" / "schema.json").read_text())


def test_every_part_that_a_model_can_have_is_registered():
    def leaves(cls):
        public = [each for each in cls.__subclasses__() if each.__module__.startswith("tram.")]
        return [leaf for each in public for leaf in leaves(each)] or [cls]

    parts = [leaf for base in (Axis, Basis, Distribution, Learned) for leaf in leaves(base)]
    # The solver's smoothed distributions, and what predictions build in passing, are never part of a fit.
    kept = [each for each in parts if each.__name__[0] != "_" and not each.__module__.startswith("tram.prediction")]
    assert [each.__name__ for each in kept if each.__name__ not in CLASSES] == []
    assert all(is_dataclass(cls) and "__call__" not in dir(cls) for cls in CLASSES.values())


@given(arrays.arrays(st.sampled_from([float, int, bool]), arrays.array_shapes(min_side=0)), st.booleans())
def test_arrays_come_back_to_the_last_bit(array, transposed):
    array = array.T if transposed else array
    back = codec.decode(json.loads(json.dumps(codec.encode(array), allow_nan=False)), {})
    assert_array_equal(back, array, strict=True)
    assert_array_equal(np.signbit(back[array == 0]), np.signbit(array[array == 0]))


@pytest.mark.parametrize(
    "model",
    [
        lambda data: tram.BoxCox("y ~ ns(x, 3)", data, weights="w", df=10).fit(cov_type="HC0"),
        lambda data: tram.Colr("y ~ scale(x)", data, cluster="id", offset=data.x.to_numpy(), df=10).fit(),
        lambda data: tram.Mtram(tram.Lm("y ~ x", data), "(1 | id)").fit(),
        lambda data: tram.Mmlt([tram.Lm("y ~ 1", data), tram.Lm("x ~ 1", data)]).fit(),
    ],
)
def test_the_file_does_not_grow_with_the_rows(model, path):
    rng, sizes = np.random.default_rng(0), []
    for n in (1_000, 4_000):
        x, y = rng.normal(size=(2, n))
        ids = [f"subject{k // 4}" for k in range(n)]
        model(pd.DataFrame({"x": x, "y": y + rng.normal(size=n // 4).repeat(4), "id": ids, "w": 2})).save(path)
        sizes.append(path.stat().st_size)
        assert "subject" not in path.read_text()
    assert sizes[1] < sizes[0] + 1_000  # numbers differ in length


def test_a_loaded_fit_draws_and_converts_but_has_no_rows(saved):
    back = tram.load(saved)
    assert back.plot({"rm": 6}, band="pointwise", ax=Figure().subplots()).has_data()
    assert_allclose(back.as_lm().rsquared, BOSTON.cmedv.corr(BOSTON.rm) ** 2)
    for needs_rows in (back.predict, back.residuals, back.plot):
        with pytest.raises(tram.DataError, match="fitted rows"):
            needs_rows()


@pytest.mark.parametrize(
    "levels",
    [
        pd.interval_range(0, 3),
        pd.date_range("2020", periods=3, tz="UTC"),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [0.5, 1, np.inf],
        ["é", "\ud800", '"'],
    ],
    ids=["intervals", "times", "dates", "numbers", "text"],
)
def test_levels_keep_their_type(levels, path):
    y = pd.Categorical.from_codes([0, 1, 1, 2, 0, 2], pd.Index(list(levels), object), ordered=True)
    assert round_trip(tram.Polr("y ~ 1", {"y": y}).fit(), path).spec.outcome.levels == tuple(levels)


def test_constants_and_statistics_of_the_fitted_rows_are_stored(path):
    env = {"edges": np.array([0, 6, 10]), "powers": {"age": 2}, "total": np.sum}
    formula = (
        "cmedv ~ cut(rm, edges) + I(age^powers['age']) + I(nox - nox.mean()) + I(dis / total(dis)) + I(np.e^zn > 2)"
    )
    res = tram.Lm(formula, BOSTON, env=env).fit()
    assert_array_equal(round_trip(res, path).predict(BOSTON.head()), res.predict(BOSTON.head()))


@pytest.mark.parametrize(
    "term, name, function",
    [
        ("twice(rm)", "twice", lambda x: 2 * x),
        ("log(rm)", "log", lambda x: x**2),
        ("tools.twice(rm)", "tools.twice", lambda x: 2 * x),
        ("pow(rm, 2)", "pow", pow),
        ("np.digitize(rm, [6, 7])", "np.digitize", np.digitize),
    ],
)
def test_other_functions_must_come_from_the_caller(term, name, function, path):
    res = tram.Lm(f"cmedv ~ {term}", BOSTON, env={name: function}).fit()
    res.save(path)
    with pytest.raises(tram.FormulaError, match=rf"env={{'{name}': \.\.\.}}"):
        tram.load(path, env={"np": np, "tools": os})
    assert_array_equal(tram.load(path, env={name: function}).predict(BOSTON), res.predict(BOSTON))


@pytest.mark.parametrize("term", ["rm.clip(5, 7)", "log(rm).abs()", "rm.values"])
def test_a_formula_with_methods_is_refused_when_saving(term, path):
    with pytest.raises(tram.FormulaError, match=r"cannot be saved.*as a column"):
        tram.Lm(f"cmedv ~ {term}", BOSTON).fit().save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("declared", [None, {"FromCaller": {}}, 1])
@pytest.mark.parametrize(
    "term",
    ["open('made', 'w')", "np.save('made', rm)", "rm.to_csv('made')", "I(rm).to_csv('made')", "log(rm.shape)",
     "np.__config__", "log(os.getcwd())", "rm[0]"],
)  # fmt: skip
def test_a_file_cannot_name_code(saved, term, declared, monkeypatch):
    def change(model):
        recipe = recipe_of(model)
        recipe["offsets"] = codec.encode((tree := parse(term),))
        names = [node.function or node.value for node in tree.walk() if node.function or node.kind == "name"]
        if declared is not None:
            recipe["captured"] = {"dict": [[name, declared] for name in names if name not in ("rm", "log", "I")]}

    monkeypatch.chdir(saved.parent)
    rewrite(saved, change)
    with pytest.raises(tram.FormulaError):
        tram.load(saved, env={"os": os, "np": np}).predict(BOSTON.head())
    assert list(Path().iterdir()) == [Path(saved.name)]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: recipe_of(model).update(memory={"Path": {}}),
        lambda model: recipe_of(model).update(extra=1),
        lambda model: recipe_of(model).pop("shift"),
        lambda model: model["spec"]["Specification"].update(title=codec.encode(parse("x"))),
        lambda model: model["estimate"]["Estimate"].update(params=codec.encode(np.ones(7))),
        lambda model: model["estimate"]["Estimate"]["params"]["array"].update(dtype="object"),
        lambda model: model["estimate"]["Estimate"]["params"]["array"].update(shape=[10**6, 10**6]),
    ],
)
def test_contents_that_are_no_model_are_refused(saved, change):
    rewrite(saved, change)
    with pytest.raises(tram.DataError, match="contents are not a model"):
        tram.load(saved)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: b"", "cut short"),
        (lambda text: b"\x80\x04\x95 a pickle", "not JSON"),
        (lambda text: b"[" * 100_000, "not JSON"),
        (lambda text: b'{"a": 1}', "not a saved tram model"),
        (lambda text: text.replace(b'"nobs":506', b'"nobs":507'), "changed after it was saved"),
        (lambda text: text.replace(b'"format":1', b'"format":2'), "newer version of tram"),
    ],
)
def test_a_damaged_or_newer_file_is_explained(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(tram.DataError, match=message):
        tram.load(saved)


def test_a_file_may_be_laid_out_afresh(saved):
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True))
    assert tram.load(saved).nobs == 506


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        tram.Lm("cmedv ~ age", BOSTON).fit().save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_only_a_fit_can_be_saved(path):
    with pytest.raises(tram.OptionError, match=r"what fit\(\) returns"):
        files.save(tram.Lm("cmedv ~ rm", BOSTON), path)
