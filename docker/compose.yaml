# The service, Prometheus and Grafana on one machine, each on loopback only. See docs/operations.md.
name: radvqa

services:
  radvqa:
    image: radvqa:0.2.0
    build:
      context: ..
      target: cpu
    environment:
      RADVQA_API_KEYS: ${RADVQA_API_KEYS:?set it to name:key}
      RADVQA_AUDIT_KEY: ${RADVQA_AUDIT_KEY:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - registry:/var/lib/radvqa
      - home:/home/radvqa # The generated audit key.
      - spool:/tmp # Large studies.
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 2g
    stop_grace_period: 45s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/radvqa.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  registry:
  home:
  spool:
  prometheus:
  grafana:
