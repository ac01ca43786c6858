name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # The checks of .ci/run. Tests that need the real tables or a missing program skip.
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # the upgrade tests run the first release
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e ".[test,lint,torch,ray]"
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: lint-imports
      - run: pytest -n auto

  containers:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - name: Build the image
        run: docker compose --profile demo build

      - name: Run the demo, and start it a second time
        run: |
          docker compose --profile demo run --rm demo
          docker compose --profile demo down
          docker compose --profile demo run --rm demo

      - name: Check the demo's result
        run: |
          jq -e '.sites | sort == ["central", "coast", "north"]' studies/demo-*/run.json
          jq -e '.epsilon <= 1 and (.history | length) >= 190' studies/demo-*/run.json
          jq -e '.private_metrics.auc.value > 0.6' studies/demo-*/run.json
          docker compose exec -T north hushfed budget --json | jq -e '.runs | length == 1'

      - name: Enrol a site through the published port, and train from the studies folder
        run: |
          docker compose up -d --wait coordinator
          docker compose cp north:/data/example "$RUNNER_TEMP/example"
          chmod -R a+rX "$RUNNER_TEMP/example"
          cp "$RUNNER_TEMP/example/study.toml" studies/
          HUSHFED_TOKEN=$(docker compose exec -T coordinator hushfed invite st-marys)
          export HUSHFED_TOKEN
          docker run -d --name site --network host -e HUSHFED_TOKEN \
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

      - name: Show the logs
        if: failure()
        run: |
          docker compose --profile demo logs
          docker logs site
