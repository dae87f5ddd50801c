"""`vmap`: runs a function of one example on a batch of them."""
