# What docker-compose.yml and docker-compose.demo.yml share. It is not started by itself.
x-confined: &confined
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: # a driver that both Docker and Podman have, with a limit so as not to fill the disk
    driver: json-file
    options: { max-size: 20m, max-file: "5" }

services:
  confined: *confined

  coordinator:
    <<: *confined
    command: [hushfed, coordinator]
    environment:
      HUSHFED_LISTEN: 0.0.0.0:7447
      HUSHFED_PAGE: 0.0.0.0:7448
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, hushfed, status]
      interval: 10s
      timeout: 20s
      start_period: 30s

  # On Linux, Docker makes a missing ./studies as root, and yours would be closed to the
  # coordinator. This gives that one folder to this file's owner and to the coordinator's group.
  # Some file systems refuse, as NFS does. The coordinator must still serve its sites.
  share-studies:
    <<: *confined
    user: "0:7447"
    cap_add: [CHOWN, FOWNER]
    network_mode: none
    working_dir: /
    volumes: ["./studies:/studies:z", "./docker-compose.base.yml:/owner:ro,z"]
    command:
      - sh
      - -c
      - |
        chown "$$(stat -c %u /owner):$$(id -g)" /studies && chmod g+rwx /studies ||
          echo "Before you train, let user 1000 or group $$(id -g) write to studies/." >&2
