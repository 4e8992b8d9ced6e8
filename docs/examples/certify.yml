# Copy to .github/workflows/. It expects this repository as a submodule or a copy at tools/reinproof.
name: Certify
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  certify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: ./tools/reinproof
        with:
          specs: specs/**/*.rlspec
          baseline: baseline
          trust: team.key.pub
          timeout: "600"
          # A pull request runs unreviewed code, so only main gets the key.
          key: ${{ github.event_name == 'push' && secrets.REINPROOF_KEY || '' }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: certificates
          path: reinproof-results
