"""The cells of an Excel workbook, as the text that its CSV would hold."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from cnnfd.errors import InputError

Rows = list[tuple[int, list[str]]]  # each with its line number


def read_sheets(path: Path, limit: int) -> dict[str, Rows]:
    """The visible sheets of a workbook that unpacks to at most `limit` megabytes."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit * 2**20:
                raise InputError(f"{path}: it unpacks to more than the limit of {limit} MB. Save it as 'CSV UTF-8'")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not read
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some writers state too few rows
                    rows = ([_text(cell) for cell in row] for row in sheet.iter_rows())
                    sheets[sheet.title] = [(line, row) for line, row in enumerate(rows, 1) if "".join(row).strip()]
            return sheets
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{path}: it is no readable .xlsx workbook. Save it again, without a password") from None


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # a serial number, shown as 007
    return str(cell.value)
