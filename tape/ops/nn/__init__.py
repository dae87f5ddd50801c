"""The ops of neural networks: convolution, pooling, normalisation and random draws."""
