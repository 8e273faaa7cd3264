name: CI
on: [push, pull_request]
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      # The script is written for Debian 12, and the test cluster and Apptainer need a privileged container.
      - run: docker run --rm --privileged --env CI --volume "$PWD:/source" --workdir /source python:3.11-bookworm bash .ci/run
