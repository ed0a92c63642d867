apiVersion: 1
providers:
  - name: radvqa
    type: file
    options:
      path: /etc/grafana/dashboards
