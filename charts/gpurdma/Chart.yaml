apiVersion: v2
name: gpurdma
description: Tries GPUDirect RDMA on every node, labels what works and says why when it does not
type: application
# Both follow the package's version: `make generate` writes them.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, rdma, gpudirect, dma-buf, infiniband, roce]
