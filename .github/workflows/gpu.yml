name: Test on a GPU

# Started by hand only: a pull request must not be able to run its code on the lab's machine.
on: workflow_dispatch

permissions:
  contents: read

concurrency: gpu

jobs:
  test-gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make test-gpu
