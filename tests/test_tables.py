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
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode(random.choice(["utf-8", "utf-8-sig", "cp1252", "utf-16"])))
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


def builds(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "t.csv", "build")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("note", ["Müller", "20 °C ± 2, “hot”", "é", "50 µm", "£3 or €4"])
def test_the_encodings_that_excel_saves_are_read(tmp_path, encoding, note):
    assert builds(tmp_path, f"build\tnote.x\r\na\t{note}\r\n", encoding).text("note.x") == [note]


@pytest.mark.parametrize(("content", "cause"), [(b"", "no column 'build'"), (b"build\n\x81\x8d", "it is not text")])
def test_an_empty_file_is_told_from_one_that_is_not_text(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "t.csv", "build")


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize(
    "notes",
    [
        ('"as built', "new", "worn"),
        ("new", '"', '"'),
        ('"', "new", '"'),
        ('"', '"', '"'),
        ('"as built', '"worn', "new"),
        ('"as built', '3" probe', "new"),
        ("new", "worn", '"as built'),
    ],
)
def test_a_stray_quotation_mark_swallows_no_row(tmp_path, notes, order):
    rows = [("build", "gap", "note.x"), *zip("abc", "123", notes, strict=True)]
    table = builds(tmp_path, "".join(",".join(row[index] for index in order) + "\n" for row in rows))
    assert table.text("build") == ["a", "b", "c"] and table.text("gap") == ["1", "2", "3"]
    assert [note.strip() for note in table.text("note.x")] == list(notes) and list(table.lines) == [2, 3, 4]


def test_ditto_marks_in_one_row_swallow_no_cell(tmp_path):
    assert builds(tmp_path, 'build,note.x,gap,note.y\na,x,1,y\nb,",2,"\n').text("gap") == ["1", "2"]


def test_an_open_quotation_mark_in_a_long_table_swallows_no_row(tmp_path):
    rows = "".join(f"build{number},1,fine\n" for number in range(10_000))
    assert len(builds(tmp_path, f'build,gap,note.x\na,1,"odd\n{rows}').lines) == 10_001


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("note", ["one\ntwo", "one, two\nthree, four", "\none\n", 'a 3" probe\n\nwas used', "gap\n0.5"])
def test_a_note_may_hold_line_breaks(tmp_path, note, order):
    text = io.StringIO()
    rows = [("build", "gap", "note.x"), ("a", "1", note), ("b", "2", "")]
    csv.writer(text).writerows([row[index] for index in order] for row in rows)
    table = builds(tmp_path, text.getvalue())
    assert table.text("note.x") == [note.strip(), ""] and table.text("gap") == ["1", "2"]


def test_quotation_marks_that_may_or_may_not_pair_up_are_refused(tmp_path):
    with pytest.raises(InputError, match="line 2: a quotation mark opens a cell that runs on over 3 lines"):
        builds(tmp_path, 'build,gap,note.x\na,1,"as built\nb,2,\nc,3,probe of 3"\n')


THREE = "build,gap,angle,rpm\na,0.4,1,8000\nb,0.5,-2,8000\nc,0.7,2,8000\n"


@pytest.mark.parametrize(
    "footer",
    [
        "Mean,0.533,0.333,8000\nMax,0.7,2,8000",
        "\nTotal,1.6,1,24000",
        "Fleet average:,0.533333333,,\nSt. Dev.,0.153,2.08,0\nMIN,0.4,-2,8000\nCount,3,3,3",
        "Mittelwert,0.53,0.33,8000",
        "Median,0.5,1,8000\nRange,0.3,4,0",
    ],
)
def test_statistics_under_a_table_are_no_builds(tmp_path, capsys, footer):
    assert builds(tmp_path, THREE + footer).text("build") == ["a", "b", "c"]
    assert "left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        THREE + "min,0.3,-3,8000\nmax,0.9,3,8000",
        THREE + "std,0.5,0,8000",
        THREE + "max_gap,0.7,2,8000\ncentre,0.533,0.333,8000",
        THREE + "mean,0.6,0,8000\nd,0.5,1,8000",
        "build,gap\nmin,0.3\nmean,0.5\nmax,0.7",
        "build,gap\nnominal,0.5\nmin,0.3\nmax,0.7",
        "build,file,gap\na,a.cgns,1\nb,b.cgns,3\nmean,mean.cgns,2",
    ],
)
def test_real_builds_may_have_the_names_of_statistics(tmp_path, text):
    assert len(builds(tmp_path, text).lines) == text.count("\n")


@pytest.mark.parametrize(
    "footer",
    [
        "Mean,0.6,1,8000",  # pasted before the table changed, or a build
        "Max,0.7,1,8000",
        "Mean,0.533,0.333,8000\nmax,0.9,3,8000",
        "Max,0.7,2,8000\nMean + 3 sigma,0.99,6.6,8000",
        "Mean,0.533,0.333,8000\nd,0.6,1,8000",
        "Subtotal,1.6,1,24000\nd,0.6,1,8000",
    ],
)
def test_a_row_that_may_be_a_statistic_or_a_build_is_refused(tmp_path, footer):
    with pytest.raises(InputError, match=r"line [56]: .* may be a statistic of the other rows, or a build"):
        builds(tmp_path, THREE + footer)
