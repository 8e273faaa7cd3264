"""The cells of an Excel workbook, as the text that its CSV would hold."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from cnnfd.errors import InputError

Rows = list[tuple[int, list[str]]]  # each row's number in the sheet, and its cells


def read_sheets(path: Path, limit: int) -> dict[str, Rows]:
    """Return the rows of each visible sheet, by the sheet's title. Blank rows are left out.

    A workbook that unpacks to more than `limit` megabytes is refused.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit * 2**20:
                raise InputError(f"{path}: it unpacks to more than the limit of {limit} MB. Save it as 'CSV UTF-8'")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not read
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: _rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{path}: it is no readable .xlsx workbook. Save it again, without a password") from None


def _rows(sheet: Any) -> Rows:
    sheet.reset_dimensions()  # some writers state too few rows
    rows = []
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        texts = [_text(cell) for cell in cells]
        if "".join(texts).strip():
            rows.append((number, texts))
    return rows


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # a serial number, shown as 007
    return str(cell.value)
