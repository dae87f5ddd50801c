"""Fast reverse-mode automatic differentiation for NumPy."""

# A family of functions lists what it exports in its own `__all__`. tests/public_names.txt has all.
import types as _types
import typing as _typing

from tape import (
    devices as devices,
    distributed as distributed,
    fft as fft,
    linalg as linalg,
    nn as nn,
    optim as optim,
    random as random,
    special as special,
    testing as testing,
)
from tape.adjoint.dispatcher import njit as njit
from tape.autodiff.anomalies import detect_anomaly as detect_anomaly
from tape.autodiff.checkpoints import checkpoint as checkpoint
from tape.autodiff.forward import hvp as hvp, jvp as jvp
from tape.autodiff.gradient_tape import GradientTape as GradientTape
from tape.autodiff.jacobians import hessian as hessian, jacobian as jacobian
from tape.autodiff.reverse import grad as grad, value_and_grad as value_and_grad, vjp as vjp
from tape.autodiff.vmap.mapping import vmap as vmap
from tape.core.context import (
    Context as Context,
    device as device,
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from tape.core.device import (
    Device as Device,
    DeviceOp as DeviceOp,
    PlacementWarning as PlacementWarning,
)
from tape.core.errors import *
from tape.core.spec import TensorSpec as TensorSpec
from tape.core.tensor import Tensor as Tensor, Variable as Variable
from tape.core.user_ops import execute as execute, register_op as register_op
from tape.gradients.custom import custom_gradient as custom_gradient
from tape.gradients.registry import (
    ForwardOp as ForwardOp,
    not_differentiable as not_differentiable,
    override_gradients as override_gradients,
    register_gradient as register_gradient,
)
from tape.jit.cache import TraceWarning as TraceWarning
from tape.jit.control import (
    cond as cond,
    fori_loop as fori_loop,
    scan as scan,
    while_loop as while_loop,
)
from tape.jit.function import function as function
from tape.jit.shapes import infer_shapes as infer_shapes
from tape.ops.basic.casts import *
from tape.ops.basic.creation import *
from tape.ops.basic.dtypes import *
from tape.ops.basic.elementwise import *
from tape.ops.basic.reductions import *
from tape.ops.basic.shapes import *
from tape.ops.indexing.rearranging import *
from tape.ops.indexing.selecting import *
from tape.ops.indexing.sorting import *
from tape.ops.interop import standard as _standard
from tape.ops.interop.protocols import implements as implements
from tape.ops.interop.standard import from_dlpack as from_dlpack
from tape.ops.linalg.contractions import *
from tape.ops.linalg.einsum import einsum as einsum
from tape.ops.linalg.products import *
from tape.ops.math.arithmetic import *
from tape.ops.math.logical import *
from tape.ops.math.moments import *
from tape.ops.math.scans import *
from tape.ops.math.softmax import logsumexp as logsumexp
from tape.profiling import metrics as metrics, profile as profile
from tape.saving import load as load, save as save

__version__ = "0.2.0"
__array_api_version__ = _standard.API_VERSION
__array_namespace_info__ = _standard.NamespaceInfo

if not _typing.TYPE_CHECKING:  # a checker cannot evaluate this, and follows the imports instead
    __all__ = sorted(
        name
        for name, value in globals().items()
        if not name.startswith("_") and not isinstance(value, _types.ModuleType)
    )

    # Completion offers the public names, and not what a module imports for its own use.
    _MODULES = devices, distributed, fft, linalg, nn, optim, random, special, testing
    for _module in *_MODULES, nn.init:
        _module.__dir__ = _module.__all__.copy

    def __dir__():
        special_names = [name for name in globals() if name.startswith("__")]
        return [*__all__, *(m.__name__.removeprefix("tape.") for m in _MODULES), *special_names]
