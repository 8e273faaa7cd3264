"""What takes another route when there are very many cases or points must give the same answers."""

import numpy as np
import polars as pl
import pytest
from conftest import ROOT

import cnnfd
from cnnfd.data.table import read_table
from cnnfd.errors import InputError
from cnnfd.studies import error_draws
from cnnfd.studies.limits import LimitSet, PointLimit

BODIES = {
    "plain": "a,1,2\n b , 3,\t4\n'-c,5,\n\n",
    "blank rows": "a,1,2\n\n,,\nb,3,4\n",
    "blank first row": "\na,1,2\nb,3,4",
    "short row": "a,1,2\nb,3\n",
    "short first row": "a,1\nb,3,4\n",
    "long row": "a,1,2\nb,3,4,5\n",
    "long rows": "a,1,2,\nb,3,4,\n",
    "quoted": 'a,"1,5",2\nb,3,4\n',
    "label twice": "a,1,2\na,3,4\n",
    "no rows": "",
}


@pytest.mark.parametrize("body", BODIES)
def test_a_long_table_is_read_as_a_short_one_is(body, tmp_path, monkeypatch):
    (path := tmp_path / "cases.csv").write_text(f"A title\ncase,x,y\n{BODIES[body]}")

    def outcome():
        try:
            table = read_table(path, "case")
        except InputError as error:
            return str(error)
        return table.cells.to_dicts(), list(table.lines)

    as_short = outcome()
    monkeypatch.setattr("cnnfd.data.table.LONG_TEXT", 0)
    assert outcome() == as_short


def test_errors_at_more_points_than_anchors_keep_their_correlation(monkeypatch):
    model = cnnfd.Model.load(ROOT / "tests/stored/1/modal")
    values = np.linspace(*model.training_inputs[:2], 60)
    names = ("mass_flow", "pressure_ratio")
    limits = LimitSet([PointLimit(name, point, 1, 0.0, "") for name in names for point in range(len(values))])
    wanted = np.kron(model.quantity_correlation[np.ix_([0, 2], [0, 2])], model.error_correlation(values))
    monkeypatch.setattr(error_draws, "ANCHORS", 16)
    draws = error_draws._drawn(model, values, limits)
    errors = np.stack([draws.at_limit(limit) for limit in range(len(limits.each))])
    missed = np.abs(np.corrcoef(errors) - wanted)
    assert missed.mean() < 0.03 and missed.max() < 0.2 < np.abs(wanted).mean()
    np.testing.assert_allclose((np.abs(errors) < 1).mean(axis=1), 0.9, atol=0.02)


def test_a_fleet_relates_only_a_few_points_at_a_time_and_only_once(monkeypatch):
    model, sizes = cnnfd.Model.load(ROOT / "tests/stored/1/modal"), []
    correlation = cnnfd.Model.error_correlation
    monkeypatch.setattr(error_draws, "ANCHORS", 16)
    monkeypatch.setattr("cnnfd.studies.fleet.MOST_CASES_A_BATCH", 80)
    monkeypatch.setattr(
        cnnfd.Model, "error_correlation", lambda self, values: sizes.append(len(values)) or correlation(self, values)
    )
    cases = pl.DataFrame(np.linspace(*model.training_inputs[:2], 80), model.inputs.names, orient="row")
    points = cases.select(np.compress(~model.is_build_input, model.inputs.names).tolist())
    limits = {"limits": [{"quantity": "mass_flow", "min": 0}]}
    cnnfd.fleet(model, builds=cases.drop(points.columns).head(3), points=points, limits=limits, workers=1)
    assert sizes == [16, 32, 32, 32, 32]
