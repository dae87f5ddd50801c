"""Gradients, devices and variables on a Dask cluster. Everything takes the user's own `Client`."""

from tape.distributed.sharding import value_and_grad
from tape.distributed.variable import Variable
from tape.distributed.worker import Worker

__all__ = ["Variable", "Worker", "value_and_grad"]
