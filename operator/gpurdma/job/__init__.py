"""Whether a job gets GPUDirect RDMA, and why it stopped.

One container: `fetch` gathers what is known of the `container`, from its pod's `spec`, its `environment` and a look
`inside`. `placement` puts it on its node, and `explanation` judges it by the rules in `devices`, `addresses`, `access`
and `settings`.

A whole job: each pod is a `member`, with its `life`, what its logs say (`logged`, from `logs`) and its explanation
(`seating`). `incidents` picks what its node saw of it. `stoppage` says what went first, `peers` and `launchers` whether
the pods work together, `transport` how the bytes go, and `whole` joins all into one `answer`.

Only `fetch` asks the cluster. All rules are pure.
"""
