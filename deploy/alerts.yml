# Prometheus alert rules for Tutti. They expect the coordinator's scrape job to be named "tutti".
# docs/telemetry.md describes them, and alerts.test.yml tests them.
groups:
  - name: tutti-coordinator
    rules:
      - alert: TuttiDown
        expr: up{job="tutti"} == 0 or absent(up{job="tutti"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The coordinator cannot be scraped. While it is down, no transaction begins or ends, and writes through an AtPool fail.

      - alert: TuttiRestarting
        expr: changes(tutti_start_time_seconds[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: The coordinator keeps restarting. It stops when its store fails, so read its log.

      - alert: TuttiNeedsAttention
        expr: tutti_needs_attention > 0
        labels: { severity: critical }
        annotations:
          summary: A branch has stopped, or its handler keeps failing, in a commit or a rollback. `tutti list --problem` shows which.

      - alert: TuttiUnservedOrders
        expr: tutti_unserved_orders > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Phase two waits for a database or handler that no service serves. `tutti resources` names it.

      # `for` outlasts the window, here and below, so that one burst of failures is not enough.
      - alert: TuttiOrdersFailing
        expr: rate(tutti_order_failures_total[3m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Phase two keeps failing. `tutti list --problem` shows where, and why.

      - alert: TuttiNearLimit
        expr: |
          label_replace(tutti_open_transactions / tutti_max_open_transactions, "limit", "transactions", "", "") > 0.8
          or label_replace(tutti_locks / tutti_max_locks, "limit", "locks", "", "") > 0.8
          or label_replace(tutti_lock_bytes / tutti_max_lock_bytes, "limit", "lock memory", "", "") > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The coordinator is at {{ $value | humanizePercentage }} of its limit on {{ $labels.limit }}.

      - alert: TuttiAtLimit
        expr: rate(tutti_refusals_total{code="limit"}[3m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Requests keep being refused for passing a limit. The clients' errors name it.

      - alert: TuttiSlowFlushes
        expr: histogram_quantile(0.99, rate(tutti_flush_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of flushes take more than 100 ms, and every branch and decision waits for one.

      # A flush that never ends is in no histogram.
      - alert: TuttiStoreStalled
        expr: tutti_store_backlog > 0 and rate(tutti_flush_duration_seconds_count[2m]) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Records are waiting, and the store finishes no flush. Look at the disk.

      - alert: TuttiTimeouts
        expr: |
          sum without (decision) (rate(tutti_decisions_total{decision="timeout"}[5m]))
          / sum without (decision) (rate(tutti_decisions_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of transactions time out at the coordinator. Their owners hang or die."

      - alert: TuttiLockFailures
        expr: |
          sum without (code) (rate(tutti_refusals_total{code=~"lock_timeout|deadlock"}[5m]))
          / rate(tutti_transactions_begun_total[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Waits for global locks keep failing. `tutti locks` shows the hottest rows.

      - alert: TuttiWebhookFailing
        expr: rate(tutti_webhook_failures_total[3m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The webhook accepts no announcement, so nobody may know what needs attention.

  - name: tutti-clients
    rules:
      - alert: TuttiClientDisconnected
        expr: tutti_client_connections == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A service has no session with the coordinator. Its log gives the cause.
