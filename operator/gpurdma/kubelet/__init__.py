"""Asks the kubelet which GPUs it has given to pods, as a pod may hold one long before it opens it.

`client.py` is the way in. For each answer it runs `__main__.py`, which calls the PodResources API and finds each
device's GPU. That process ends, so the agent never carries gRPC, and a driver that blocks cannot hold it up.
"""
