# Goes into Grafana's provisioning/datasources.
apiVersion: 1
datasources:
  - name: Lull
    uid: lull-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
