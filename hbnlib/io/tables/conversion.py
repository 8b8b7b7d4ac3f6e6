"""Converting columns of text to numbers, booleans and missing values."""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from hbnlib.data.type_inference import MAX_DISCRETE_VALUES
from hbnlib.utils.validation import format_items

type Values = np.ndarray | ExtensionArray

_SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?")
MISSING_ANYWHERE = ("", "?", "n/a", "N/A", "N/a", "n.a.", "NaN", "nan", "<NA>", *_SHEET_ERRORS)
# In a text column, these are states.
MISSING_AMONG_NUMBERS = ("NA", "na", "NULL", "null", r"\N", "-", "--", "\u2013", "\u2014", ".")

# Non-integers with this proportion of distinct values are measurements, since codes recur.
MIN_DISTINCT_PROPORTION = 0.9
SAMPLE_SIZE = 500

_NUMBER_TEMPLATE = r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
_NUMBER_PATTERNS = {
    mark: _NUMBER_TEMPLATE.format(mark=mark, group=group) + r"(?:[eE][+-]?[0-9]+)?" for mark, group in (".,", ",.")
}
NUMBER = re.compile("|".join(_NUMBER_PATTERNS.values()))
_AMBIGUOUS_NUMBER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_NUMBER_WITH_UNIT = rf"^(?P<sign>-?)(?P<prefix>[$€£¥]?) ?(?P<number>{NUMBER.pattern}) ?(?P<suffix>[^\d\s.,+-]{{0,8}})$"
_ZERO_PADDED_RANGE = pa.array(["00", "0:"], pa.large_string())  # the strings that start with 0 and another digit
_MIN_INTEGER_BY_LENGTH = np.array([0, 0, *10 ** np.arange(1, 19)])
_STRING_DTYPE = pd.StringDtype(na_value=np.nan)
_NULL = pa.scalar(None, pa.large_string())
_SIGN_SUBSTITUTIONS = {
    "\u2212": "-",
    "\u2019": "'",
    r"^\(([$€£¥]?[\d., ]+)\)$|^([\d., ]+)-$": r"-\1\2",  # a negative number in accounting notation
}


def convert_columns(
    cells: dict[str, pa.Array], separator: str, decimal: str | None, gaps: list[str] | None, notes: list[str]
) -> dict[str, Values]:
    """Convert each column of strings to numbers, booleans or labels, and append the changes to `notes`.

    `gaps` lists the strings that mean a missing value; None selects the defaults.
    """
    missing = pa.array(MISSING_ANYWHERE if gaps is None else ("", *gaps), pa.large_string())
    missing_if_numeric = pa.array(MISSING_ANYWHERE + MISSING_AMONG_NUMBERS, missing.type) if gaps is None else missing
    missing_numbers = [float(text) for text in gaps or () if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text)]
    table: dict[str, Values] = {}
    columns = {}
    file_marks: set[str] = set()  # the decimal marks that the file's measurements require
    for name, strings in cells.items():
        if not missing_numbers and (integers := _cast_digits(strings)) is not None:
            table[name] = integers
            continue
        texts, codes = _factorize(strings)
        observed = pc.if_else(pc.is_in(texts, missing_if_numeric), _NULL, texts)
        may_be_codes = len(texts) - observed.null_count <= min(MAX_DISCRETE_VALUES, len(codes) / 2)
        has_point = decimal != "," and _has_decimal_point(observed)
        numbers = _cast_plain_numbers(observed, has_point, has_ties=len(texts) < len(codes))
        if numbers is None or (missing_numbers and np.isin(numbers, missing_numbers).any()):
            columns[name] = _TextColumn(observed, texts, codes, missing, may_be_codes)
        else:
            table[name] = numbers.take(codes)
            if has_point and not may_be_codes:
                file_marks.add(".")
    file_marks.update(*(column.marks for column in columns.values() if not column.may_be_codes))
    for name, column in columns.items():
        numbers = None
        if column.is_numeric and not decimal and separator == "," and column.marks == {","} and column.may_be_codes:
            column.note_kept_as_text(
                column.masks_by_mark[","], "may be a list. For a number, set the option decimal to ','"
            )
        elif column.is_numeric:
            mark = decimal or column.infer_decimal_mark(name, separator, file_marks)
            numbers = column.parse_numbers(mark, missing_numbers)
        table[name] = (column.parse_labels() if numbers is None else numbers).take(column.codes)
        notes += [f"Column {name!r}: {note}." for note in column.notes]
    return {name: table[name] for name in cells}


def _cast_digits(strings: pa.Array) -> np.ndarray | None:
    """Return `strings` as integers if each consists of digits with no leading zero."""
    # The first strings rule out most other columns without a full scan.
    if "".join(strings[:3].to_pylist()).isdigit() and not pc.ascii_is_decimal(strings).false_count:
        with suppress(pa.ArrowInvalid, IndexError):  # over 64 bits
            integers = np.array(strings.cast(pa.int64()))
            if (integers >= _MIN_INTEGER_BY_LENGTH[pc.binary_length(strings).to_numpy()]).all():
                return integers
    return None


def _factorize(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct strings and each row's index into them. A column with few ties is returned as it is."""
    if len(strings[:SAMPLE_SIZE].unique()) > MIN_DISTINCT_PROPORTION * SAMPLE_SIZE:
        return strings, np.arange(len(strings))
    encoded = strings.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _cast_plain_numbers(texts: pa.Array, has_point: bool, has_ties: bool) -> np.ndarray | None:
    """Return `texts` as numbers, with NaN for null, if Arrow parses them all and no information is lost.

    They are floats if `has_point`, and otherwise integers. With `has_ties`, they may be codes such as 1.1 and 1.10,
    and must stay distinct.
    """
    if not (has_point or pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))).as_py()):
        return None
    with suppress(pa.ArrowInvalid):
        numbers = np.array(texts.cast(pa.float64() if has_point else pa.int64()))
        exact_numbers = numbers[abs(numbers) < 2**53]
        # Bit patterns are compared, because rounding produces both 0.0 and -0.0.
        n_distinct = len(pd.unique(exact_numbers.view(np.int64)) if has_ties else exact_numbers)
        if n_distinct == len(texts) - texts.null_count and not _is_zero_padded(texts).true_count:
            return numbers
    return None


def _is_zero_padded(texts: pa.Array) -> pa.Array:
    return pc.and_(pc.greater_equal(texts, _ZERO_PADDED_RANGE[0]), pc.less(texts, _ZERO_PADDED_RANGE[1]))


def _has_decimal_point(texts: pa.Array) -> bool:
    """Return whether one of the first strings is a number with a point that cannot be a thousands separator."""
    first_texts = filter(None, texts[:20].to_pylist())
    return any(
        "." in text and NUMBER.fullmatch(text) and not re.fullmatch(_AMBIGUOUS_NUMBER, text) for text in first_texts
    )


class _TextColumn:
    """A column that is not plain numbers, as `_factorize` encodes it. Masks are over `texts`.

    `observed` is `texts` with null for each marker that is missing in a numeric column.
    """

    def __init__(
        self, observed: pa.Array, texts: pa.Array, codes: np.ndarray, missing: pa.Array, may_be_codes: bool
    ) -> None:
        self.codes = codes
        self.texts = np.array(texts)
        self.may_be_codes = may_be_codes
        self.notes: list[str] = []
        self.is_missing = np.array(pc.is_in(texts, missing))
        self.is_observed = np.array(observed.is_valid())
        self.numerals = texts
        self.is_number = np.zeros(len(texts), bool)
        if re.search(r"\d", "".join(self.texts[:SAMPLE_SIZE])):
            self._normalize_numerals()
            self.is_number = self._match(NUMBER.pattern) & self.is_observed
        self.is_non_numeric = self.is_observed & ~self.is_number
        self.is_numeric = bool(self.is_number.any()) and bool(
            not self.is_non_numeric.any()
            or self.is_number.sum() > max(MAX_DISCRETE_VALUES, self.is_non_numeric.sum())
            or self._count_rows(self.is_number) > self._count_rows(self.is_non_numeric)
        )

    def _normalize_numerals(self) -> None:
        """Rewrite unusual digits and signs, and remove a unit that all numbers share."""
        if not pc.all(pc.string_is_ascii(self.numerals)).as_py():
            has_footnote = self._match(r".*\d[¹²³⁰-⁹].*")  # NFKC would turn the superscript into a digit
            self.numerals = pc.if_else(has_footnote, self.numerals, pc.utf8_normalize(self.numerals, "NFKC"))
        for pattern, replacement in _SIGN_SUBSTITUTIONS.items():
            self.numerals = pc.replace_substring_regex(self.numerals, pattern, replacement)
        if self.is_observed.sum() <= MAX_DISCRETE_VALUES or self._match(NUMBER.pattern)[self.is_observed].all():
            return  # a few distinct strings such as '5 mg' are states
        sign, prefix, number, suffix = pc.extract_regex(self.numerals, _NUMBER_WITH_UNIT).flatten()
        prefixes = set(prefix.unique().to_pylist()) - {None, ""}
        suffixes = set(suffix.filter(pc.not_equal(number, "0")).unique().to_pylist())
        is_thousands = suffixes - {""} == {"k"}
        if len(prefixes) <= 1 and (len(suffixes) == 1 or is_thousands):
            if is_thousands:
                self.notes.append("'k' is read as 1e3")
                suffixes = set()
            self.notes += [f"the unit {unit!r} is dropped" for unit in sorted(prefixes | suffixes) if unit]
            exponent = pc.if_else(pc.equal(suffix, "k"), "e3", "").cast(number.type)
            joined = pc.binary_join_element_wise(sign, number, exponent, pa.scalar("", number.type))
            self.numerals = pc.coalesce(joined, self.numerals)

    @cached_property
    def masks_by_mark(self) -> dict[str, np.ndarray]:
        """For each decimal mark, a mask of the strings that are numbers only with that mark."""
        with_point, with_comma = (self._match(pattern) & self.is_number for pattern in _NUMBER_PATTERNS.values())
        return {".": with_point & ~with_comma, ",": with_comma & ~with_point}

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some number of the column requires."""
        return {mark for mark in ".," if self.is_numeric and self.masks_by_mark[mark].any()}

    def infer_decimal_mark(self, name: str, separator: str, file_marks: set[str]) -> str:
        """Return the decimal mark for ambiguous numbers such as 1,234, or raise a ValueError if it is undetermined.

        A single inconsistent cell must not scale the column by 1,000. `file_marks` holds the marks that the file's
        columns require.
        """
        ambiguous = {sign: self._match(_AMBIGUOUS_NUMBER.replace(".,", sign)) for sign in ".,"}
        is_ambiguous = ambiguous["."] | ambiguous[","]
        if not is_ambiguous.any():
            return max(".,", key=lambda mark: self._count_rows(self.masks_by_mark[mark]))
        for mark, other in (".,", ",."):
            has_both_signs = (self._match(f".*[{other}].*") & self.masks_by_mark[mark]).any()
            # Numeric worksheet cells use a decimal point, whatever the locale of the text cells.
            is_majority = separator and self._count_rows(self.masks_by_mark[mark]) >= self._count_rows(ambiguous[other])
            if self.marks == {mark} and (has_both_signs or is_majority or not ambiguous[other].any()):
                return mark
        example = self.numerals.filter(is_ambiguous)[0].as_py()
        other_marks = set() if self.marks else file_marks - (set() if separator else {"."})
        if not ambiguous[","].any():
            is_conventional = separator in ("", ",") or (separator != ";" and not self.marks)
            has_hundreds = self._match("[1-9][0-9][0-9]").any()  # 623 beside 4.573 suggests 4573
            if other_marks == {"."} or (is_conventional and "," not in other_marks and not has_hundreds):
                return "."
        if len(other_marks) == 1 and separator not in other_marks:
            self.notes.append(
                f"{example} is read with the decimal mark {format_items(other_marks)}, inferred from other columns"
            )
            return min(other_marks)
        raise ValueError(
            f"{example} in column {name!r} may be {example.replace(',', '.')} or {re.sub('[.,]', '', example)}. "
            "Set the option decimal to ',' or '.'"
        )

    def parse_numbers(self, mark: str, missing_numbers: list[float]) -> np.ndarray | None:
        """Return a number for each of `texts`, or None if they are codes that the conversion would alter."""
        normalized = pc.replace_substring_regex(self.numerals, "[ ']", "")
        with_decimal_point = pc.replace_substring(pc.replace_substring(normalized, ".", ""), ",", ".")
        has_decimal_comma = ~self.masks_by_mark["."] if mark == "," else self.masks_by_mark[","]
        normalized = pc.if_else(has_decimal_comma, with_decimal_point, pc.replace_substring(normalized, ",", ""))
        if (exceptions := self.masks_by_mark["," if mark == "." else "."]).any():
            self.notes.append(f"the decimal mark is {mark!r}, but not in {format_items(self.texts[exceptions], 3)}")
        normalized = pc.if_else(self.is_number, pc.ascii_ltrim(normalized, "+"), "nan")
        if (is_zero_padded := np.array(_is_zero_padded(normalized))).any():
            self.note_kept_as_text(is_zero_padded, "has a leading zero")
            return None
        numbers = np.array(normalized.cast(pa.float64()))  # Arrow rounds correctly, to the last bit
        numbers[np.isin(numbers, missing_numbers)] = np.nan
        is_known = ~np.isnan(numbers)
        if np.array(pc.ascii_is_decimal(pc.ascii_ltrim(normalized, "-")))[is_known].all():
            if is_known.all() and (abs(numbers) < 2**63).all():
                return np.array(normalized.cast(pa.int64()))
            if (exceeds_precision := abs(numbers) >= 2**53).any():
                self.note_kept_as_text(exceeds_precision, "has too many digits to be stored exactly")
                return None
        elif len(normalized) < max(MAX_DISCRETE_VALUES, MIN_DISTINCT_PROPORTION * len(self.codes)):
            # Codes such as 1.1 and 1.10 differ only in their number of decimals.
            is_fraction = np.array(pc.match_substring_regex(normalized, r"\.[0-9]*$")) & is_known
            for number in numbers[is_fraction][pd.Index(numbers[is_fraction]).duplicated()][:SAMPLE_SIZE]:
                is_equal = is_fraction & (numbers == number)
                if len({text.partition(".")[2] for text in normalized.filter(is_equal).to_pylist()}) > 1:
                    self.note_kept_as_text(is_equal, "would parse to the same number", max_examples=2)
                    return None
        if self.is_non_numeric.any():
            numbers = numbers.astype(object)
            numbers[self.is_non_numeric] = self.texts[self.is_non_numeric]
        return numbers

    def parse_labels(self) -> Values:
        """Return a boolean or a string for each of `texts`."""
        if self.is_missing.all():
            return np.full(len(self.texts), np.nan)
        if self.is_observed.any() and all(text.lower() in ("true", "false") for text in self.texts[self.is_observed]):
            is_true = np.array([text.lower() == "true" for text in self.texts])
            return is_true if self.is_observed.all() else pd.arrays.BooleanArray(is_true, ~self.is_observed)
        is_missing = ~self.is_observed if self.is_numeric else self.is_missing
        if not self.is_numeric:
            self.notes.clear()  # no unit was dropped
        if retained_markers := list(filter(str.isalpha, self.texts[~self.is_observed & ~is_missing])):
            self.notes.append(
                f"{format_items(retained_markers)} is kept as a state. "
                "If it is a missing value, list it in the option gaps"
            )
        return pd.array(np.where(is_missing, np.nan, self.texts), _STRING_DTYPE)

    def note_kept_as_text(self, is_example: np.ndarray, reason: str, max_examples: int = 1) -> None:
        """Replace the notes by one that gives the `reason` why the column is not converted, with examples."""
        self.notes = [f"it is kept as text, because {format_items(self.texts[is_example][:max_examples])} {reason}"]

    def _count_rows(self, mask: np.ndarray) -> int:
        return int(np.count_nonzero(mask[self.codes]))

    def _match(self, pattern: str) -> np.ndarray:
        return np.array(pc.match_substring_regex(self.numerals, f"^(?:{pattern})$"))
