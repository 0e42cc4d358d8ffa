rule_files: [../../deploy/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: two healthy workers raise nothing, though one restarts and a backlog drains
    interval: 1m
    input_series:
      - { series: 'up{job="stream-app", instance="a"}', values: 1x90 }
      - { series: 'up{job="stream-app", instance="b"}', values: 1x10 0x3 1x80 }
      - { series: 'up{job="another", instance="c"}', values: 0x90 }
      - { series: 'stream_app_ready{job="stream-app", instance="a"}', values: 1x90 }
      - { series: 'stream_app_ready{job="stream-app", instance="b"}', values: 1x10 stale _x3 0x2 1x76 }
      - { series: 'process_start_time_seconds{job="stream-app", instance="b"}', values: 100x14 900x76 }
      - { series: 'stream_app_stage_backlog_records{job="stream-app", instance="a", stage="join"}', values: 99000-1000x90 }
      - { series: 'stream_app_stage_backlog_records{job="stream-app", instance="a", stage="learn"}', values: 0+5x90 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="clock_behind"}', values: 0x10 1x5 0x75 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: [] }

  - name: one worker is down, and one is not ready
    interval: 1m
    input_series:
      - { series: 'up{job="stream-app", instance="a"}', values: 1x20 }
      - { series: 'up{job="stream-app", instance="b"}', values: 0x20 }
      - { series: 'up{job="stream-app", instance="c"}', values: 1x20 }
      - { series: 'stream_app_ready{job="stream-app", instance="a"}', values: 1x20 }
      - { series: 'stream_app_ready{job="stream-app", instance="c"}', values: 0x20 }
    alert_rule_test:
      - { alertname: StreamAppDown, eval_time: 20m }
      - alertname: StreamAppWorkerDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-app, instance: b }
            exp_annotations: { summary: "b is not ready, or cannot be scraped." }
          - exp_labels: { severity: warning, job: stream-app, instance: c }
            exp_annotations: { summary: "c is not ready, or cannot be scraped." }

  - name: with no worker ready there is one alert for each deployment, not one for each worker
    interval: 1m
    input_series:
      - { series: 'up{job="eu/stream-app", instance="a"}', values: 1x20 }
      - { series: 'up{job="eu/stream-app", instance="b"}', values: 0x20 }
      - { series: 'stream_app_ready{job="eu/stream-app", instance="a"}', values: 0x20 }
      - { series: 'up{job="us/stream-app", instance="c"}', values: 0x20 }
    alert_rule_test:
      - { alertname: StreamAppWorkerDown, eval_time: 20m }
      - alertname: StreamAppDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: eu/stream-app }
            exp_annotations: &down { summary: "No worker is ready, so nothing is being learned." }
          - { exp_labels: { severity: critical, job: us/stream-app }, exp_annotations: *down }

  - name: there is no worker to scrape
    interval: 1m
    input_series:
      - { series: 'up{job="another", instance="c"}', values: 1x20 }
    alert_rule_test:
      - alertname: StreamAppDown
        eval_time: 6m
        exp_alerts: [{ exp_labels: { severity: critical }, exp_annotations: *down }]

  - name: a worker keeps restarting
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="stream-app", instance="a"}', values: 1x5 2x5 3x5 4x5 }
    alert_rule_test:
      - alertname: StreamAppWorkerRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-app, instance: a }
            exp_annotations: { summary: a has restarted 3 times in 30 minutes. }

  - name: the workers' backlogs add up, and grow
    interval: 1m
    input_series:
      - { series: 'stream_app_stage_backlog_records{job="stream-app", instance="a", stage="join"}', values: 600+5x30 }
      - { series: 'stream_app_stage_backlog_records{job="stream-app", instance="b", stage="join"}', values: 600+5x30 }
    alert_rule_test:
      - alertname: StreamAppBacklogGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-app, stage: join }
            exp_annotations: { summary: The join stage is falling further behind. }

  - name: each warning of the health panel alerts once, though every worker reports it
    interval: 1m
    input_series:
      - { series: 'up{job="stream-app", instance="a"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="clock_behind"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="b", warning="clock_behind"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="rejections"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="impressions_stopped"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="outcomes_stopped"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="outcomes_unmatched"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="outcomes_late"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="holdout_share"}', values: 1x70 }
      - { series: 'stream_app_warning{job="stream-app", instance="a", warning="outcome_names"}', values: 1x70 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - &clock { labels: '{alertname="StreamAppClockBehind"}', value: 1 }
          - &rejections { labels: '{alertname="StreamAppRejections"}', value: 1 }
          - &impressions { labels: '{alertname="StreamAppImpressionsStopped"}', value: 1 }
          - &outcomes { labels: '{alertname="StreamAppOutcomesStopped"}', value: 1 }
          - &mistake { labels: '{alertname="StreamAppSetUpWrongly"}', value: 1 }
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - *clock
          - *rejections
          - *impressions
          - *mistake
          - *outcomes
          - { labels: '{alertname="StreamAppOutcomesUnmatched"}', value: 1 }
          - { labels: '{alertname="StreamAppOutcomesLate"}', value: 1 }
          - { labels: '{alertname="StreamAppHoldoutShareOff"}', value: 1 }
