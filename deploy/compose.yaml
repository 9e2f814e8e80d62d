# docs/guides/deployment.md explains it. Only Grafana is published, and only on loopback.
name: coplay

x-confined: &confined
  init: true # It reaps the processes that a killed game or worker leaves behind.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

services:
  credentials:
    <<: *confined
    build: { <<: *build, target: server }
    network_mode: none
    entrypoint: [sh, -c, "test -f /home/coplay/keys/token || coplay credentials /home/coplay/keys"]
    healthcheck: { disable: true }
    volumes: ["credentials:/home/coplay"]

  server:
    <<: *confined
    build: { <<: *build, target: server }
    restart: unless-stopped
    mem_limit: 4g
    environment: { COPLAY_CREDENTIALS: /run/coplay/keys }
    volumes: ["credentials:/run/coplay:ro"]
    depends_on:
      credentials: { condition: service_completed_successfully }

  learner:
    <<: *confined
    build: { <<: *build, target: learner }
    restart: on-failure:3
    stop_grace_period: 1m # It saves a checkpoint when it is stopped.
    command:
      - train
      - ${PRESET:-pursuit-ppo}
      - --out=runs/${PRESET:-pursuit-ppo}
      - --resume
      - --server=server:50051
      - --metrics-host=0.0.0.0
      - --metrics-port=9465
    environment: { COPLAY_CREDENTIALS: /run/coplay/keys }
    volumes: ["credentials:/run/coplay:ro", "runs:/home/coplay/runs"]
    depends_on:
      server: { condition: service_healthy }

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    # The container demands the password. If Compose did, `down` and `logs` would need it too.
    entrypoint:
      - sh
      - -c
      - ': "$${GF_SECURITY_ADMIN_PASSWORD:?set GRAFANA_PASSWORD}" && exec /run.sh'
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/coplay.json
    volumes: ["./grafana:/etc/grafana/provisioning:ro"]

volumes:
  credentials:
  prometheus:
  runs:
