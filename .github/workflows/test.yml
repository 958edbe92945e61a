name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      gpu_target:
        description: Also smoke-test this target on a self-hosted GPU runner
        type: choice
        options: [none, cuda, cuda-sglang, rocm, rocm-sglang]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # `fast` and `docker` together run what `make test` runs.
  fast:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make coverage
      - run: make test-py310
      - uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: .cov/html/
          include-hidden-files: true

  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make room for the cuda image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - run: make test-docker

  # Only by hand, so that a pull request can never run code on your own machine.
  gpu:
    if: github.event_name == 'workflow_dispatch' && inputs.gpu_target != 'none'
    runs-on:
      - self-hosted
      - ${{ startsWith(inputs.gpu_target, 'rocm') && 'amd-gpu' || 'nvidia-gpu' }}
    timeout-minutes: 120
    env:
      TARGET: ${{ inputs.gpu_target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make image
      - run: make smoke ARGS="--tier static --out runs/static"
      - run: make smoke ARGS="--tier gpu --out runs/gpu"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: smoke-${{ inputs.gpu_target }}
          path: runs/
