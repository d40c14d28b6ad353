name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      # The node tests build an image in a chroot, and make a network namespace with a tap device.
      options: --privileged --init
    steps:
      - name: Install git, for a checkout with its history
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
