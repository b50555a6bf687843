# Mails the pool's alerts to its administrator. Put in your own addresses.
route:
  receiver: administrator
  group_by: [instance]
  group_wait: 30s
  repeat_interval: 24h

receivers:
  - name: administrator
    email_configs:
      - to: root@localhost
        from: lull@localhost
        smarthost: 127.0.0.1:25
        require_tls: false
        send_resolved: true

# Without a scheduler, jobs wait and desktops go unheard. One alert is enough for that.
inhibit_rules:
  - source_matchers: ['alertname="LullNoScheduler"']
    target_matchers: ['severity="warning"']
    equal: [instance]
