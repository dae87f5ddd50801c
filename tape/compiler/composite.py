"""Ops that are made of other ops."""

import functools
from collections.abc import Callable

from tape.compiler.compile import fuse
from tape.core.definition import Attrs, Infer, Layouts, OpDef, Plan
from tape.core.tensor import Tensor, Tensors


class Composite(OpDef):
    """An op that is defined by other ops, `expand(*tensors, **attrs)`, and runs them fused.

    It is one record, with a gradient rule of its own, and needs no kernel.
    """

    expand: Callable[..., Tensor | Tensors]

    def __init__(
        self,
        name: str,
        infer: Infer,
        expand: Callable[..., Tensor | Tensors],
        *,
        can_fail: bool = False,
        register: bool = True,
    ) -> None:
        super().__init__(name, infer, expand, can_fail=can_fail, register=register)
        self.expand = expand

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        run, layouts = fuse(functools.partial(self.expand, **attrs), inputs)
        inferred, made = ([(x.shape, x.dtype) for x in each] for each in (outputs, layouts))
        assert made == inferred, f"{self.name} gives {layouts}, and its infer says {outputs}"
        return Plan(self, attrs, inputs, layouts, run)
