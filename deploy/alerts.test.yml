# promtool test rules deploy/alerts.test.yml
# Most cases have an instance that must fire, and one that must not.
rule_files: [alerts.yml]
tests:
  - name: down, but not for one scrape
    interval: 1m
    input_series:
      - { series: 'up{job="tutti", instance="bad"}', values: 1 1 0 0 }
      - { series: 'up{job="tutti", instance="good"}', values: 1 1 1 0 }
      - { series: 'up{job="other", instance="good"}', values: 0 0 0 0 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance, limit) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="TuttiDown", instance="bad"}', value: 1 }]

  - name: not scraped at all
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="TuttiDown"}', value: 1 }]

  - name: restarts, but not one
    interval: 1m
    input_series:
      - &up { series: 'up{job="tutti"}', values: 1x20 }
      - { series: 'tutti_start_time_seconds{instance="bad"}', values: 0 60 120 180 }
      - { series: 'tutti_start_time_seconds{instance="good"}', values: 0 0 120 120 }
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="TuttiRestarting", instance="bad"}', value: 1 }]

  - name: a transaction that needs attention, at once and until it is resolved
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_needs_attention{instance="bad"}', values: 0 0 1 }
      - { series: 'tutti_needs_attention{instance="good"}', values: 1 1 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="TuttiNeedsAttention", instance="bad"}', value: 1 }]

  - name: a service that is missing or cut off, but not one that restarts
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_unserved_orders{instance="bad"}', values: 0 4 4 4 }
      - { series: 'tutti_unserved_orders{instance="good"}', values: 0 0 4 4 }
      - { series: 'tutti_client_connections{instance="bad"}', values: 1 0 0 0 }
      - { series: 'tutti_client_connections{instance="good"}', values: 1 1 0 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="TuttiUnservedOrders", instance="bad"}', value: 1 }
          - { labels: '{alertname="TuttiClientDisconnected", instance="bad"}', value: 1 }

  - name: failures that go on, but not a burst
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_order_failures_total{instance="bad"}', values: 0+1x6 }
      - { series: 'tutti_order_failures_total{instance="good"}', values: 0 500x5 }
      - { series: 'tutti_webhook_failures_total{instance="bad"}', values: 0+1x6 }
      - { series: 'tutti_webhook_failures_total{instance="good"}', values: 0 5x5 }
      - { series: 'tutti_refusals_total{code="limit", instance="bad"}', values: 0+1x6 }
      - { series: 'tutti_refusals_total{code="limit", instance="good"}', values: 0 500x5 }
      - { series: 'tutti_refusals_total{code="lock_busy", instance="good"}', values: 0+500x6 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="TuttiOrdersFailing", instance="bad"}', value: 1 }
          - { labels: '{alertname="TuttiWebhookFailing", instance="bad"}', value: 1 }
          - { labels: '{alertname="TuttiAtLimit", instance="bad"}', value: 1 }

  - name: each limit by its name
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_open_transactions{instance="bad"}', values: 90x5 }
      - { series: 'tutti_max_open_transactions{instance="bad"}', values: 100x5 }
      - { series: 'tutti_locks{instance="bad"}', values: 850x5 }
      - { series: 'tutti_max_locks{instance="bad"}', values: 1000x5 }
      - { series: 'tutti_lock_bytes{instance="bad"}', values: 9900x5 }
      - { series: 'tutti_max_lock_bytes{instance="bad"}', values: 10000x5 }
      - { series: 'tutti_locks{instance="good"}', values: 790x5 }
      - { series: 'tutti_max_locks{instance="good"}', values: 1000x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TuttiNearLimit", instance="bad", limit="transactions"}', value: 1 }
          - { labels: '{alertname="TuttiNearLimit", instance="bad", limit="locks"}', value: 1 }
          - { labels: '{alertname="TuttiNearLimit", instance="bad", limit="lock memory"}', value: 1 }

  - name: one slow flush in twenty, but not one in a thousand
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_flush_duration_seconds_bucket{le="0.1", instance="bad"}', values: 0+950x12 }
      - { series: 'tutti_flush_duration_seconds_bucket{le="0.25", instance="bad"}', values: 0+1000x12 }
      - { series: 'tutti_flush_duration_seconds_bucket{le="+Inf", instance="bad"}', values: 0+1000x12 }
      - { series: 'tutti_flush_duration_seconds_bucket{le="0.1", instance="good"}', values: 0+999x12 }
      - { series: 'tutti_flush_duration_seconds_bucket{le="0.25", instance="good"}', values: 0+1000x12 }
      - { series: 'tutti_flush_duration_seconds_bucket{le="+Inf", instance="good"}', values: 0+1000x12 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{ labels: '{alertname="TuttiSlowFlushes", instance="bad"}', value: 1 }]

  - name: a stalled store, but not a busy or an idle one
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_store_backlog{instance="bad"}', values: 7x4 }
      - { series: 'tutti_flush_duration_seconds_count{instance="bad"}', values: 50x4 }
      - { series: 'tutti_store_backlog{instance="busy"}', values: 7x4 }
      - { series: 'tutti_flush_duration_seconds_count{instance="busy"}', values: 50+1x4 }
      - { series: 'tutti_store_backlog{instance="idle"}', values: 0x4 }
      - { series: 'tutti_flush_duration_seconds_count{instance="idle"}', values: 50x4 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="TuttiStoreStalled", instance="bad"}', value: 1 }]

  - name: time-outs and failed waits as shares, but not plain rollbacks or queues
    interval: 1m
    input_series:
      - *up
      - { series: 'tutti_decisions_total{decision="timeout", instance="bad"}', values: 0+5x12 }
      - { series: 'tutti_decisions_total{decision="commit", instance="bad"}', values: 0+95x12 }
      - { series: 'tutti_decisions_total{decision="timeout", instance="good"}', values: 0+5x12 }
      - { series: 'tutti_decisions_total{decision="rollback", instance="good"}', values: 0+995x12 }
      - { series: 'tutti_transactions_begun_total{instance="bad"}', values: 0+150x12 }
      - { series: 'tutti_refusals_total{code="deadlock", instance="bad"}', values: 0+1x12 }
      - { series: 'tutti_refusals_total{code="lock_timeout", instance="bad"}', values: 0+1x12 }
      - { series: 'tutti_transactions_begun_total{instance="good"}', values: 0+1000x12 }
      - { series: 'tutti_refusals_total{code="deadlock", instance="good"}', values: 0+2x12 }
      - { series: 'tutti_refusals_total{code="lock_busy", instance="good"}', values: 0+900x12 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="TuttiTimeouts", instance="bad"}', value: 1 }
          - { labels: '{alertname="TuttiLockFailures", instance="bad"}', value: 1 }
