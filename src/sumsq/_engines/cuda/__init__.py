"""The CUDA engine: the common code is traced once per kind of call, and replayed as kernels."""
