"""Access to the Kubernetes API.

Three things are ours although the `kubernetes` package has them. Its informer lists without pages and caches whole
objects. Its election has no fence, and uses the wall clock. Its loader of kubeconfigs lacks impersonation, so
`credentials` calls it and adds what it leaves out.
"""
