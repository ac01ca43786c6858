# Three made-up hospitals train the example:
#   docker compose -f docker-compose.demo.yml up --build
# Its page is at http://localhost:7449. As a project of its own, it can neither start, stop nor
# delete the real coordinator, and never spends a real site's budget.
name: hushfed-demo

x-confined: &confined
  extends: { file: docker-compose.base.yml, service: confined }

x-demo-site: &demo-site
  <<: *confined
  restart: on-failure:5 # limited, as a revoked site would exit again each time
  command:
    - sh
    - -ec
    - |
      export HUSHFED_TOKEN="$$(cat /data/$$SITE.token)"
      exec hushfed join --data /data/example/$$SITE.csv --max-epsilon 3
  depends_on:
    demo-setup: { condition: service_completed_successfully }

services:
  demo-coordinator:
    extends: { file: docker-compose.base.yml, service: coordinator }
    restart: on-failure:5
    environment:
      HUSHFED_ADDRESS: demo-coordinator:7447
    ports: ["127.0.0.1:${HUSHFED_DEMO_PAGE_PORT:-7449}:7448"]
    volumes: ["demo-state:/state"]

  share-studies:
    extends: { file: docker-compose.base.yml, service: share-studies }

  # Each step is done once, so a second start spends nothing.
  demo-setup:
    <<: *confined
    volumes: ["demo-state:/state", "demo-data:/data"]
    command:
      - sh
      - -ec
      - |
        umask 077
        cd /data
        once() { file=$$1; shift; [ -e "$$file" ] || { "$$@" > draft; mv draft "$$file"; }; }
        [ -d example ] || hushfed example example
        for site in north central coast; do once $$site.token hushfed invite $$site; done
        once run hushfed train example/study.toml --min-sites 3 --detach
    depends_on:
      demo-coordinator: { condition: service_healthy }

  north:
    <<: *demo-site
    environment: { SITE: north }
    volumes: ["demo-north:/state", "demo-data:/data:ro"]

  central:
    <<: *demo-site
    environment: { SITE: central }
    volumes: ["demo-central:/state", "demo-data:/data:ro"]

  coast:
    <<: *demo-site
    environment: { SITE: coast }
    volumes: ["demo-coast:/state", "demo-data:/data:ro"]

  demo:
    <<: *confined
    volumes: ["demo-state:/state", "demo-data:/data:ro", "./studies:/studies:z"]
    command:
      - sh
      - -ec
      - |
        run=$$(cat /data/run)
        [ -d "demo-$$run" ] || hushfed train --attach "$$run" --out "demo-$$run"
        echo "The demo's model is in studies/demo-$$run"
    depends_on:
      share-studies: { condition: service_completed_successfully }
      north: { condition: service_started }
      central: { condition: service_started }
      coast: { condition: service_started }

volumes:
  demo-state:
  demo-data:
  demo-north:
  demo-central:
  demo-coast:
