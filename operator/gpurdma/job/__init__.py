"""Whether a job's container gets GPUDirect RDMA.

`fetch` gathers what is known of the `container`, from its pod's `spec`, its `environment` and a look `inside`.
`placement` puts it on its node, and `explanation` judges it by the rules in `access` and `settings`. Those are pure.
"""
