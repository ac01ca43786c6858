name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  HUSHFED_LONG: "1"

defaults:
  run:
    shell: bash

jobs:
  # With `tests`, the checks of .ci/run.
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e ".[test,lint,torch,ray]"
      - run: protos/generate.sh && git diff --exit-code
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: lint-imports

  # Tests that need the real tables or a missing program skip.
  tests:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # the upgrade tests run the first release
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install -e ".[test,torch,ray]"
      - run: pytest -n auto

  # Only tests that need no fork, signal, file mode, namespace, /proc or * in a file's name.
  windows-and-macos:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    steps:
      - name: Check the files out as they are, with the links in hushfed/
        run: git config --global core.symlinks true && git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install ".[test]"

      - name: Train, verify and predict, into a pipe and in the system's own encoding
        working-directory: ${{ runner.temp }}
        run: |
          hushfed --help | cat
          hushfed example sites | cat
          hushfed simulate sites/study.toml --data sites/north.csv --data sites/coast.csv --out run | cat
          hushfed verify run | cat
          hushfed predict run sites/central.csv > predictions.csv
          test "$(wc -l < predictions.csv)" -eq "$(wc -l < sites/central.csv)"

      - name: Test the accounting, tables, studies, a site's guard and the commands
        env:
          PYTHONUTF8: "1"  # for the files that the tests themselves read and write
        run: >-
          pytest -n auto
          tests/dp/accounting/test_accountant.py tests/dp/accounting/test_every_accountant.py
          tests/dp/mechanisms/test_clipping.py tests/dp/optimizer tests/dp/test_calibration.py
          tests/task/tables tests/task/study tests/task/encoding tests/task/protocol
          tests/client/test_holds.py tests/client/test_hostile_queries.py
          tests/systems/test_private_folders.py
          tests/cli/test_first_steps.py --ignore tests/task/tables/test_sources.py

  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5

      - name: Run the demo, and start it a second time
        env: { COMPOSE_FILE: docker-compose.demo.yml }
        run: |
          docker compose build
          docker compose run --rm demo
          docker compose down
          docker compose run --rm demo

      - name: Check the demo's result, and clear the demo
        env: { COMPOSE_FILE: docker-compose.demo.yml }
        run: |
          jq -e '.sites | sort == ["central", "coast", "north"]' studies/demo-*/run.json
          jq -e '.epsilon <= 1 and .stopped == null and (.history | length) == 60' studies/demo-*/run.json
          jq -e '.private_metrics.auc.value > 0.6' studies/demo-*/run.json
          docker compose exec -T north hushfed budget --json | jq -e '.runs | length == 1'
          docker compose cp north:/data/example "$RUNNER_TEMP/example"
          docker compose down -v

      - name: Enrol a site through the published port, and train from the studies folder
        run: |
          docker compose up -d --build --wait coordinator
          chmod -R a+rX "$RUNNER_TEMP/example"
          cp "$RUNNER_TEMP/example/study.toml" studies/
          HUSHFED_TOKEN=$(docker compose exec -T coordinator hushfed invite st-marys)
          export HUSHFED_TOKEN
          docker run -d --name site --restart on-failure:5 --network host -e HUSHFED_TOKEN \
            -v site:/state -v "$RUNNER_TEMP/example:/data:ro" hushfed-coordinator \
            hushfed join --data /data/north.csv --max-epsilon 3
          docker compose exec -T coordinator hushfed train study.toml
          jq -e '.sites == ["st-marys"]' studies/runs/*/run.json

      - name: Check that the coordinator is not root, stops cleanly and keeps its sites
        run: |
          test "$(docker compose exec -T coordinator id -u)" != 0
          docker compose stop coordinator
          test "$(docker inspect -f '{{.State.ExitCode}}' hushfed-coordinator-1)" = 0
          docker compose up -d --wait --force-recreate coordinator
          docker compose exec -T coordinator hushfed train study.toml

      - name: Check that a revoked site stops for good
        run: |
          docker compose exec -T coordinator hushfed revoke st-marys
          state() { docker inspect -f '{{.State.Status}} {{.State.ExitCode}}' site; }
          for _ in {1..60}; do [ "$(state)" = "exited 3" ] || sleep 2; done
          test "$(state)" = "exited 3"

      - name: Show the logs
        if: failure()
        run: |
          docker compose -f docker-compose.demo.yml logs
          docker compose logs
          docker logs site
