"""`scipy.sparse`: arrays in the formats CSR, CSC and COO whose values are tensors."""

from tape.ops.interop.originals import fall_through
from tape.ops.sparse.arrays import (
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    is_sparse as issparse,
)
from tape.scipy.sparse._construction import (
    block_array,
    block_diag,
    bmat,
    diags,
    diags_array,
    eye,
    eye_array,
    hstack,
    identity,
    kron,
    kronsum,
    spdiags,
    tril,
    triu,
    vstack,
)

__all__ = [
    "block_array", "block_diag", "bmat", "coo_array", "coo_matrix", "csc_array", "csc_matrix",
    "csr_array", "csr_matrix", "diags", "diags_array", "eye", "eye_array", "hstack", "identity",
    "issparse", "kron", "kronsum", "spdiags", "tril", "triu", "vstack",
]  # fmt: skip

__getattr__, __dir__ = fall_through(__name__)
