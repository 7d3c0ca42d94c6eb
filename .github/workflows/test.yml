name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
        target: [test, slow]
        include:
          - {python: "3.11", containers: never}
          - {python: "3.13", containers: always}
    env:
      FABRIC_TEST_CONTAINERS: ${{ matrix.containers }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests run earlier releases from the history
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.target }} PYTHON=python

  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        image: [gateway, preflight, admission, placement, provisioner, executor, publisher, helper]
    steps:
      - uses: actions/checkout@v4
      - run: docker build --target ${{ matrix.image }} --tag built .
      - name: The service's imports are all there # the helper's build tries its own
        if: matrix.image != 'helper'
        run: docker run --rm --network none built python -c "import fabric_jobs.${{ matrix.image }}.service"
