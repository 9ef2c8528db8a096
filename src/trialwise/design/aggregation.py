"""Group the rows of arrays, and sum within groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def find_distinct_rows(
    columns: Sequence[np.ndarray], row_count: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct combinations of `columns`, in sorted order.

    Parameters
    ----------
    columns : sequence of ndarray
        Floats, or integer codes from 0.
    row_count : int
        The length of the columns. It is needed only if there may be none.

    Returns
    -------
    index : ndarray
        The number of each row's combination.
    representative_rows : ndarray
        One row of each combination.
    """
    index, size = np.zeros(row_count or len(columns[0]), dtype=np.int64), 1
    for column in columns:
        codes = pd.factorize(column, sort=True)[0] if column.dtype == float else column
        code_count = int(codes.max()) + 1
        if size * code_count > 2**62:
            index, size = pd.factorize(index, sort=True)[0], len(index)
        index *= code_count
        index += codes
        size *= code_count
    if size <= len(index):  # counting is much faster than hashing
        index = (np.cumsum(np.bincount(index) > 0) - 1)[index]
    else:
        index = pd.factorize(index, sort=True)[0]
    return index, find_representative_rows(index)


def find_identical_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `find_distinct_rows`, for the bitwise equal rows of a wide matrix, and not sorted."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(matrix))]
    rows = pa.Array.from_buffers(pa.binary(matrix[0].nbytes), len(matrix), buffers)
    index = np.asarray(rows.dictionary_encode().indices, dtype=int)
    return index, find_representative_rows(index)


def find_representative_rows(index: np.ndarray) -> np.ndarray:
    """One row for each value of `index`."""
    rows = np.zeros(index.max() + 1, dtype=int)
    rows[index] = np.arange(len(index))
    return rows


def build_transposed_design(index: np.ndarray, columns: np.ndarray) -> Any:
    """The sparse Zᵀ, where in Z each value of `index` has its own copy of `columns`."""
    from scipy.sparse import csc_array  # slow to import

    row_count, column_count = columns.shape
    column_indices = (index[:, None] * column_count + np.arange(column_count)).ravel()
    row_starts = np.arange(0, columns.size + 1, column_count)
    shape = (int(index.max()) + 1) * column_count, row_count
    return csc_array((columns.ravel(), column_indices, row_starts), shape=shape)


def sum_outer_products(index: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each value of `index`, the sum over its rows of the outer product of two rows."""
    sums = build_transposed_design(index, left) @ right
    return sums.reshape(-1, left.shape[1], *right.shape[1:])
