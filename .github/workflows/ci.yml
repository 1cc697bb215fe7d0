name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os != 'Windows'
        run: make lint test
      - if: runner.os == 'Windows'
        run: python scripts\install.py
      - if: runner.os == 'Windows'
        run: .venv\Scripts\python -m pytest -n 2
      - if: runner.os == 'Windows'
        run: .venv\Scripts\python -m pytest -n 2 --nbval --nbval-current-env notebooks
