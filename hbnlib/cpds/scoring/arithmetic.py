"""Compiled linear algebra and elementary functions for the approximate score.

Row data are in single precision, which halves the memory traffic of each pass. Totals are in double precision.
"""

import math

import numpy as np

from hbnlib.utils.constants import RIDGE
from hbnlib.utils.jit import jit, to_numpy_scalar

_SUMMATION_BLOCK_ROWS = 1024  # a single precision sum of this many rows is accurate to six digits
_ZERO_OFFSET = to_numpy_scalar(0)


@jit(allocates=True, reassociate=True, internal=True)
def compute_weighted_dot(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> float:
    """Return the sum of `a * b * weights`."""
    total = 0.0
    for start in range(0, len(a), _SUMMATION_BLOCK_ROWS):
        block_a = a[start : start + _SUMMATION_BLOCK_ROWS]
        block_b = b[start:]
        block_weights = weights[start:]
        block_total = np.float32(0)
        for row in range(len(block_a)):
            block_total += block_a[row] * block_b[row] * block_weights[row]
        total += float(block_total)
    return total


@jit(allocates=True, reassociate=True, internal=True)
def add_weighted_gram(
    columns: np.ndarray, weights: np.ndarray, sums: np.ndarray, row_offset: int, column_offset: int
) -> None:
    """Add the weighted Gram matrix of `columns` to the block of `sums` that starts at the two offsets.

    The loop is unrolled by four columns, which reuse each load.
    """
    scaled = np.empty(_SUMMATION_BLOCK_ROWS, np.float32)
    last_index = len(columns) - 1
    dot_products = np.empty(4)
    for start in range(0, len(weights), _SUMMATION_BLOCK_ROWS):
        block_weights = weights[start : start + _SUMMATION_BLOCK_ROWS]
        for i in range(len(columns)):
            column = columns[i, start:]
            for row in range(len(block_weights)):
                scaled[row] = column[row] * block_weights[row]
            for j in range(0, i + 1, 4):
                a = columns[j, start:]
                b = columns[min(j + 1, last_index), start:]
                c = columns[min(j + 2, last_index), start:]
                d = columns[min(j + 3, last_index), start:]
                dot_a = dot_b = dot_c = dot_d = np.float32(0)
                for row in range(len(block_weights)):
                    dot_a += scaled[row] * a[row]
                    dot_b += scaled[row] * b[row]
                    dot_c += scaled[row] * c[row]
                    dot_d += scaled[row] * d[row]
                dot_products[0] = dot_a
                dot_products[1] = dot_b
                dot_products[2] = dot_c
                dot_products[3] = dot_d
                for k in range(j, min(j + 4, i + 1)):
                    sums[row_offset + i, column_offset + k] += dot_products[k - j]
                    sums[row_offset + k, column_offset + i] = sums[row_offset + i, column_offset + k]


@jit(allocates=True, reassociate=True, internal=True)
def subtract_prediction(
    target: np.ndarray, columns: np.ndarray, selected: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """Return `target - slopes @ columns[selected]`."""
    residuals = np.empty(len(target), np.float32)
    for row in range(len(residuals)):
        residuals[row] = target[row]
    for i in range(len(selected)):
        column = columns[selected[i]]
        slope = np.float32(slopes[i])
        for row in range(len(residuals)):
            residuals[row] -= slope * column[row]
    return residuals


@jit(allocates=True, reassociate=True, internal=True)
def solve_normal_equations(gram: np.ndarray, selected: np.ndarray, cross_covariance: np.ndarray) -> np.ndarray:
    """Return [target + 1, selected feature]: each target's least squares slopes, then the sequential sums of squares.

    `cross_covariance` has shape [target, feature]. The last row is the variance that each feature explains beyond the
    preceding ones.
    """
    feature_count = len(selected)
    matrix = np.empty((feature_count + len(cross_covariance), feature_count))
    solution = np.zeros((len(cross_covariance) + 1, feature_count))
    for i in range(len(matrix)):
        matrix_row = gram[selected[i]] if i < feature_count else cross_covariance[i - feature_count]
        for j in range(feature_count):
            matrix[i, j] = matrix_row[selected[j]]
    for j in range(feature_count):  # Gaussian elimination on the upper triangle
        scale = matrix[j, j] = 1 / max(matrix[j, j], RIDGE / 2)
        for i in range(j + 1, len(matrix)):
            first, slope = (i, matrix[j, i] * scale) if i < feature_count else (j + 1, matrix[i, j] * scale)
            row_tail = matrix[i, first:]
            pivot_tail = matrix[j, first:]
            for index in range(len(row_tail)):
                row_tail[index] -= slope * pivot_tail[index]
    for i in range(len(cross_covariance)):
        for j in range(feature_count - 1, -1, -1):
            numerator = matrix[feature_count + i, j]
            solution[-1, j] += numerator * numerator * matrix[j, j]
            for later_index in range(j + 1, feature_count):
                numerator -= matrix[j, later_index] * solution[i, later_index]
            solution[i, j] = numerator * matrix[j, j]
    return solution


@jit(allocates=True, reassociate=True, internal=True)
def compute_residuals(columns: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the residuals of the weighted least squares regression of `target` on `columns`."""
    column_count = len(columns)
    gram = np.zeros((column_count + 1, column_count))
    selected = np.empty(column_count, np.int64)
    for i in range(column_count):
        selected[i] = i
        gram[i, i] = 10 * RIDGE
        gram[column_count, i] = compute_weighted_dot(columns[i], target, weights)
    add_weighted_gram(columns, weights, gram, _ZERO_OFFSET, _ZERO_OFFSET)
    return subtract_prediction(
        target, columns, selected, solve_normal_equations(gram, selected, gram[column_count:])[0]
    )


@jit(internal=True, inline="llvm")
def approximate_log(x: np.float32) -> np.float32:
    """Return the logarithm to five decimals. Unlike a call to the C library, it allows a loop to be vectorized."""
    bits = np.float32(x).view(np.int32)
    exponent = (bits - 0x3F3504F3) >> 23  # base 2, such that the mantissa is between 1/√2 and √2
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    t = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = np.float32(2) + t * t * (np.float32(2 / 3) + t * t * np.float32(2 / 5))
    return np.float32(np.int32(exponent)) * np.float32(math.log(2)) + t * series


@jit(internal=True, inline="llvm")
def approximate_exp(x: np.float32) -> np.float32:
    """Return the exponential to five significant digits, clipped to about [1e-26, 1e26]."""
    exponent = min(max(np.float32(x), np.float32(-60)), np.float32(60)) * np.float32(1 / math.log(2))
    biased_exponent = np.int32(exponent + np.float32(127.5))  # the nearest integer exponent, with the IEEE 754 bias
    t = (exponent - np.float32(np.int32(biased_exponent - 127))) * np.float32(math.log(2))
    high_order_terms = np.float32(1 / 6) + t * (np.float32(1 / 24) + t * np.float32(1 / 120))
    return np.int32(biased_exponent << 23).view(np.float32) * (
        np.float32(1) + t + t * t * (np.float32(1 / 2) + t * high_order_terms)
    )
