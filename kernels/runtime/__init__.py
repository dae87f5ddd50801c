"""What kernels run on: the kernel cache, the thread pool, buffers and programs of launches."""
