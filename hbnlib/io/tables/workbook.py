"""Reading a worksheet into a grid, with Calamine."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hbnlib.data import limits
from hbnlib.io.tables.grid import Grid, build_columns
from hbnlib.utils.validation import create_unknown_name_error, format_items

# An .xlsx cell with a formula: its column letters, row number, other attributes and stored value.
_FORMULA_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"([^<>]*)>\s*<f\b(?:[^<>]*/>|[^<>]*>[^<]*</f>)\s*(?:<v>([^<]*))?')


def read_sheet_grid(file: Path, sheet: str | int | None, first_line: int, skip: set[int]) -> Grid:
    """Read `sheet` of the workbook `file`. Formulas before row `first_line` or in `skip` need no stored value."""
    load_merged_cells = file.suffix.lower() != ".ods"  # Calamine does not support them in .ods
    with file.open("rb") as stream:
        if zipfile.is_zipfile(stream):
            _check_size(zipfile.ZipFile(stream))
        stream.seek(0)
        worksheet = _select_sheet(CalamineWorkbook.from_filelike(stream), sheet, load_merged_cells)
    if file.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(file):
        _check_formulas(file, worksheet.name, first_line, skip)
    rows = [list(map(_format_cell, row)) for row in worksheet.to_python(skip_empty_area=False)]
    # A cell merged over several rows belongs to each of them.
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges if load_merged_cells else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    if not rows:
        raise ValueError("it is empty")
    width = max(map(len, rows))
    return Grid(pa.concat_arrays(build_columns(rows, width)), np.arange(1, len(rows) + 1), width)


def _check_size(archive: zipfile.ZipFile) -> None:
    """Raise a ValueError if the workbook exceeds the size limits.

    Calamine allocates a sheet's entire bounding rectangle, so one distant cell could exhaust the memory.
    """
    limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        with archive.open(name) as member:
            last_cell = re.search(r'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(2000).decode("latin-1"))
        if last_cell:
            n_columns = sum(26**exponent * (ord(letter) - 64) for exponent, letter in enumerate(reversed(last_cell[1])))
            if n_columns * int(last_cell[2]) > limits.MAX_SHEET_CELLS:
                raise ValueError(
                    f"a sheet extends to cell {last_cell[1]}{last_cell[2]}, and the limit is "
                    f"{limits.MAX_SHEET_CELLS:,} cells. Delete the unused rows and columns, or save it as CSV"
                )


def _check_formulas(file: Path, sheet_name: str, first_line: int, skip: set[int]) -> None:
    """Reject formulas that were never calculated, which Calamine reads as empty cells or zeros."""
    with zipfile.ZipFile(file) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet = next(entry for entry in workbook.iterfind(".//{*}sheet") if entry.get("name") == sheet_name)
        relation_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(entry.attrib["Target"] for entry in relations if entry.get("Id") == relation_id)
        formulas = _FORMULA_CELL.findall(archive.read(target[1:] if target.startswith("/") else f"xl/{target}"))
    # XlsxWriter stores 0 for every formula, and requests a recalculation on load.
    requests_recalculation = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    has_placeholders = requests_recalculation and all(value == b"0" for *_, value in formulas)
    addresses = [
        (column + row).decode()
        for column, row, attributes, value in formulas
        if (has_placeholders or not (value or b't="str"' in attributes))  # empty text is a stored value
        and int(row) >= first_line
        and int(row) not in skip
    ]
    if addresses:
        raise ValueError(
            f"the formulas in {format_items(addresses)} of sheet {sheet_name!r} have no stored values. "
            "Recalculate and save the workbook in a spreadsheet program, or list their rows in the option skip"
        )


def _select_sheet(book: CalamineWorkbook, sheet: str | int | None, load_merged_cells: bool) -> CalamineSheet:
    """Return the sheet with the name or 1-based position `sheet`, or by default the only visible non-empty one."""
    names = book.sheet_names
    if sheet is not None:
        names_by_label = {str(position): name for position, name in enumerate(names, start=1)}
        names_by_label |= {name: name for name in names}
        if str(sheet) not in names_by_label:
            raise create_unknown_name_error("sheet", sheet, names)
        return book.get_sheet_by_name(names_by_label[str(sheet)], load_merged_cells=load_merged_cells)
    visible_sheets = [
        book.get_sheet_by_name(metadata.name, load_merged_cells=load_merged_cells)
        for metadata in book.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    non_empty_sheets = [worksheet for worksheet in visible_sheets if worksheet.height]
    if len(non_empty_sheets) > 1:
        sheet_names = format_items(worksheet.name for worksheet in non_empty_sheets)
        raise ValueError(f"the sheets {sheet_names} are all non-empty. Set the option sheet")
    if not non_empty_sheets:
        raise ValueError("it is empty")
    return non_empty_sheets[0]


def _format_cell(cell: object) -> str:
    """Convert a cell value to a string that `convert_columns` parses unambiguously."""
    if not isinstance(cell, float):
        return str(cell).strip()
    if cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    text = repr(cell)
    # A trailing zero keeps 1.234 from being parsed with a thousands separator.
    has_three_decimals = text[-4:-3] == "." and "e" not in text
    return f"{text}0" if has_three_decimals else text
