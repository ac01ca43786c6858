# A coordinator. Put HUSHFED_ADDRESS=hub.example.org:7447 in .env, then start or upgrade it with
#   docker compose up -d --build
# Its page is at http://localhost:7448. The guide is docs/containers.md.
name: hushfed # fixed, so that renaming this folder does not start an empty state volume

services:
  coordinator:
    extends: { file: docker-compose.base.yml, service: coordinator }
    restart: unless-stopped
    environment:
      HUSHFED_ADDRESS: ${HUSHFED_ADDRESS:-localhost:${HUSHFED_PORT:-7447}}
      HUSHFED_PAGE_NAMES: ${HUSHFED_PAGE_NAMES:-coordinator} # its name to other containers
    ports:
      - "${HUSHFED_PORT:-7447}:7447"
      - "127.0.0.1:${HUSHFED_PAGE_PORT:-7448}:7448" # the page has no login
    volumes: ["state:/state", "./studies:/studies:z"] # z: SELinux lets containers use it
    depends_on:
      share-studies: { condition: service_completed_successfully }

  share-studies:
    extends: { file: docker-compose.base.yml, service: share-studies }

volumes:
  state:
