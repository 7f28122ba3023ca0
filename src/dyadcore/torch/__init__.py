"""Kernels on PyTorch's tensors. They are imported only on request, since PyTorch is an extra."""
