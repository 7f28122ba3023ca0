"""The vectorised kernels, compiled for AVX2 and FMA. Import them through `dyadcore.kernels`."""
