# Goes into Grafana's provisioning/dashboards. Copy dashboards/lull_dashboards/json to the path below.
apiVersion: 1
providers:
  - name: Lull
    type: file
    folder: Lull
    folderUid: lull
    options:
      path: /var/lib/grafana/dashboards/lull
