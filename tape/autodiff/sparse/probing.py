"""Finds the pattern of an op of unknown structure, such as a user's loop, by running its rule.

The outputs are taken in blocks, which are split again and again. What is known of the larger
blocks lets many of the smaller be probed at once, so a band costs a few walks at each split.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from tape.autodiff import sweeps
from tape.autodiff.sparse.colouring import colour_columns
from tape.core.recording import Record, next_id
from tape.core.scope import ROOT, entered
from tape.gradients.registry import ForwardOp
from tape.kernels.runtime.layout import Array
from tape.ops.sparse.patterns import scipy_sparse

_PARTS = 4  # of a block


def probed_links(record: Record, varies: Sequence[bool]) -> tuple[Array, Array]:
    """For each derivative that is not zero, the number of an element among the differentiable
    outputs, and that of one among the inputs that vary."""
    template, ids, values, site = record
    record = template, tuple([next_id() for _ in ids]), values, site  # an input may be given twice
    op = ForwardOp(record)
    starts = [*itertools.compress(op.outputs, template.continues)]
    ends = [*itertools.compress(op.inputs, varies)]
    count, input_count = (sum(x.size for x in side) for side in (starts, ends))
    weights = np.random.default_rng(0).uniform(1, 2, count)  # so that no derivatives cancel
    inputs, blocks, size = np.arange(input_count), np.zeros(input_count, int), _PARTS
    while size < count:
        size *= _PARTS
    while size > 1 and len(inputs):
        shape = input_count, -(-count // size)
        known = scipy_sparse().csr_array((np.ones(len(inputs), bool), (inputs, blocks)), shape)
        colours, size = colour_columns(known), size // _PARTS
        block, part = np.divmod(np.arange(count) // size, _PARTS)
        finer = np.where(colours[block] < 0, -1, colours[block] * _PARTS + part)
        with entered(ROOT):
            arrived = sweeps.compressed([record], starts, ends, True, finer, weights)._read() != 0
        arrived = np.pad(arrived, [(0, -len(arrived) % _PARTS), (0, 0)])
        pair, part = arrived.reshape(-1, _PARTS, input_count)[colours[blocks], :, inputs].nonzero()
        inputs, blocks = inputs[pair], blocks[pair] * _PARTS + part
        inputs, blocks = inputs[blocks * size < count], blocks[blocks * size < count]
    return blocks, inputs
