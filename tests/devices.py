"""The PyTorch devices that tests run on: the host, and a GPU if there is one."""

import pytest

torch = pytest.importorskip("torch")

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
