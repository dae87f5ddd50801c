"""A user's rule, in a module that has the name of one of the library's folders."""

import kernels  # noqa: F401  (it registers the op)
import tape


@tape.register_gradient("Softsign", reads="inputs")
def softsign_gradient(op, grad):
    (x,) = op.inputs
    return (grad / (1 + abs(x)) ** 2,)


def mismatched_product():
    return tape.ones((2, 3)) @ tape.ones((4, 5))
