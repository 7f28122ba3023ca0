"""Kernels compiled for AVX-512. Import them through `dyadcore.kernels`."""
