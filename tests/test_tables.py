import csv
import io

import numpy as np
import polars as pl
import pytest

from cnnfd.data.table import read_table, write_csv
from cnnfd.errors import InputError

LABELS = ["007", "=A1", "<b>", "a,b;c", 'say "x"', "-5", "Düse", "@x", "1e3"]


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(len(LABELS), 2)) * 10.0 ** random.integers(-6, 6, (1, 2))
    delimiter, mark = random.choice([",.", ";,", ";.", "\t,", "\t."])
    rows = [
        [label, *(repr(float(v)).replace(".", mark) for v in row)] for label, row in zip(LABELS, values, strict=True)
    ]
    rows.insert(random.integers(len(rows)), [""] * random.integers(4))
    rows.insert(0, random.choice([["case", "rpm", "clearance.R1"], ["Case ", " RPM", "Clearance.r1"]]).tolist())
    rows = [["Every case of build 7"]] * random.integers(2) + [row + [""] * (seed % 3) for row in rows]
    text = io.StringIO()
    options = {"lineterminator": random.choice(["\n", "\r\n", "\r"]), "quoting": int(random.integers(2))}
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode(random.choice(["utf-8", "utf-8-sig"])))
    table = read_table(tmp_path / "t.csv", "case")
    assert table.text("case") == LABELS
    assert (table.numbers([table.column("rpm"), table.column("clearance.R1")]) == values).all()


@pytest.mark.parametrize("cells", [("8,117", "7,500"), ("1,5", "2.5"), ("1.234,5", "2")])
def test_an_ambiguous_number_is_refused(tmp_path, cells):
    (tmp_path / "t.csv").write_text(f"case;rpm\na;{cells[0]}\nb;{cells[1]}\n")
    with pytest.raises(InputError, match=r"line 2.*ambiguous"):
        read_table(tmp_path / "t.csv", "case").numbers(["rpm"])


def test_labels_survive_writing_and_never_become_formulas(tmp_path):
    write_csv(tmp_path / "t.csv", pl.DataFrame({"case": LABELS, "=B2": LABELS}))
    cells = [cell for row in csv.reader((tmp_path / "t.csv").read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    table = read_table(tmp_path / "t.csv", "case")
    assert table.text("case") == table.text("=B2") == LABELS


def test_a_long_table_keeps_its_rows_and_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("cnnfd.data.table.CELLS_AT_ONCE", 10)
    (tmp_path / "t.csv").write_text("case,rpm\n" + "".join(f"c{n},{n}\n\n" for n in range(50)) + "last")
    table = read_table(tmp_path / "t.csv", "case")
    assert table.numbers(["rpm"], may_be_blank=True)[:50, 0].tolist() == list(range(50))
    assert table.text("case")[-1] == "last" and list(table.lines) == list(range(2, 104, 2))


def test_a_row_of_totals_is_no_build(tmp_path):
    (tmp_path / "t.csv").write_text("build,clearance.R1\na,1\nb,2\nTotal,3\n")
    with pytest.raises(InputError, match=r"line 4: 'Total' looks like a sum"):
        read_table(tmp_path / "t.csv", "build")
