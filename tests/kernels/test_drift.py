"""Drift and the model archive, on invented inputs."""

import io
import json
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from spendgraph.kernels import archive
from spendgraph.kernels.drift import Reference


def inputs(rng, rows):
    """Twelve of each awkward kind: skewed, mostly zero, with gaps, a flag, and words."""
    kinds = {
        "skewed": lambda: rng.lognormal(0, 2, rows),
        "zeros": lambda: rng.poisson(0.2, rows),
        "gaps": lambda: np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
        "flag": lambda: rng.random(rows) < 0.05,
        "word": lambda: rng.zipf(1.5, rows).astype(str),
    }
    return pd.DataFrame({f"{name}_{n}": make() for name, make in kinds.items() for n in range(12)})


def statuses(learnt, now, periods=None):
    reference = Reference.of(learnt, periods)
    return reference.compare(reference.tally(now)).set_index("feature")["status"]


@pytest.mark.parametrize("rows", [40, 200, 5000])
def test_hardly_any_input_is_flagged_when_nothing_has_changed(rows):
    rng = np.random.default_rng(rows)
    found = pd.concat(statuses(inputs(rng, 3 * rows), inputs(rng, rows)) for _ in range(10))
    print(f"{rows} rows: {(found != 'stable').mean():.2%} of {len(found)} are flagged")
    assert (found != "stable").mean() <= 0.01


@pytest.mark.parametrize(
    ("name", "shift"),
    [
        ("skewed_0", lambda values: values * np.e**2),  # one standard deviation
        ("zeros_0", lambda values: values + 1),
        ("gaps_0", lambda values: values * np.nan),
        ("flag_0", lambda values: values | (values.index % 3 == 0)),
        ("word_0", lambda values: values + " renamed"),
    ],
)
def test_a_planted_shift_is_flagged_alone(name, shift):
    rng = np.random.default_rng(0)
    learnt, now = inputs(rng, 1500), inputs(rng, 500)
    found = statuses(learnt, now.assign(**{name: shift(now[name])}))
    assert found[found != "stable"].to_dict() == {name: "drifted"}


def test_a_season_that_it_learnt_from_is_no_drift():
    rng = np.random.default_rng(0)
    season = np.arange(4000) % 4
    learnt = pd.DataFrame({"sales": rng.normal(3 * season)})
    assert (
        statuses(learnt, pd.DataFrame({"sales": rng.normal(9, 1, 500)}), season).item() == "stable"
    )
    assert (
        statuses(learnt, pd.DataFrame({"sales": rng.normal(12, 1, 500)}), season).item()
        == "drifted"
    )


def test_psi_is_the_textbook_figure_and_tallies_add_up():
    rng = np.random.default_rng(0)
    learnt, now = (pd.DataFrame({"x": rng.normal(mean, 1, 50_000)}) for mean in (0, 0.4))
    edges = [-np.inf, *learnt["x"].quantile(np.arange(1, 10) / 10), np.inf]
    p, q = (np.histogram(rows["x"], edges)[0] / len(rows) for rows in (learnt, now))
    reference = Reference.of(learnt)
    found = reference.compare(reference.tally(now[:7]) + reference.tally(now[7:]))
    assert found["psi"].item() == pytest.approx(((q - p) * np.log(q / p)).sum(), rel=0.01)
    assert found["status"].item() == "watch"


@dataclass
class Weights:
    values: np.ndarray


def zipped(document, array=None):
    content, saved = io.BytesIO(), io.BytesIO()
    np.save(saved, array, allow_pickle=True)
    with zipfile.ZipFile(content, "w") as files:
        files.writestr("model.json", json.dumps(document))
        files.writestr("0.npy", saved.getvalue())
    return content.getvalue()


def test_an_archive_can_name_no_other_class_and_hold_no_pickle():
    assert archive.load(archive.dump(Weights(np.ones(2))), Weights).values.tolist() == [1, 1]
    with pytest.raises(KeyError, match="Reference"):
        archive.load(zipped({"class": "Reference", "fields": {"pairs": []}}), Weights)
    with pytest.raises(ValueError, match="allow_pickle"):
        archive.load(zipped({"array": 0}, np.array([{}])), Weights)
    with pytest.raises(ValueError, match="allow_pickle"):
        archive.dump(Weights(lambda: 0))
