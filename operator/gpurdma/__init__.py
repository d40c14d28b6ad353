"""Tries GPUDirect RDMA on every Kubernetes node and labels what works.

The commands and the `GpuRdmaCapability` resource are the interface. Submodules are private.
"""

__version__ = "0.2.0"
__all__ = ["__version__"]
