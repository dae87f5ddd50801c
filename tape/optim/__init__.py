"""Optimisers, as `opt = Adam(variables, lr=1e-3)` and then `opt.step(gradients)`."""

from tape.autodiff.row_sparse import RowSparse
from tape.optim.averaging import MovingAverage
from tape.optim.clipping import clip_by_global_norm
from tape.optim.lbfgs import LBFGS
from tape.optim.methods import SGD, Adam, AdamW, RMSprop
from tape.optim.optimizer import Optimizer
from tape.optim.schedules import ReduceOnPlateau, cosine_decay, step_decay, warm_up

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "MovingAverage",
    "Optimizer",
    "RMSprop",
    "ReduceOnPlateau",
    "RowSparse",
    "clip_by_global_norm",
    "cosine_decay",
    "step_decay",
    "warm_up",
]
