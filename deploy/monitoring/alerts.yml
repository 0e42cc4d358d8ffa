# Give each deployment one job, with a name that ends in "stream-app". docs/guides/operating.md says what to do about each alert.
groups:
  - name: stream-app-workers
    rules:
      - alert: StreamAppDown
        expr: |
          max by (job) (stream_app_ready) == 0
          or max by (job) (up{job=~".*stream-app"}) == 0
          or absent(up{job=~".*stream-app"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker is ready, so nothing is being learned.

      - alert: StreamAppWorkerDown
        # While all are down, StreamAppDown says so once.
        expr: |
          (max by (job, instance) (stream_app_ready) == 0 or max by (job, instance) (up{job=~".*stream-app"}) == 0)
          and on (job) max by (job) (stream_app_ready) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready, or cannot be scraped."

      - alert: StreamAppWorkerRestarting
        expr: max by (job, instance) (changes(process_start_time_seconds{job=~".*stream-app"}[30m])) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."

      - alert: StreamAppBacklogGrowing
        expr: |
          sum by (job, stage) (stream_app_stage_backlog_records) > 1000
          and sum by (job, stage) (deriv(stream_app_stage_backlog_records[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.stage }} stage is falling further behind.

  # The service judges these itself, so an alert and the health panel always agree. Every worker reports the same.
  - name: stream-app-events
    rules:
      - alert: StreamAppClockBehind
        expr: max by (job) (stream_app_warning{warning="clock_behind"}) == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The sources are not being read in time, so windows do not close.

      - alert: StreamAppRejections
        expr: max by (job) (stream_app_warning{warning="rejections"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of recent records were rejected.

      - alert: StreamAppSetUpWrongly
        expr: |
          max by (job, warning) (stream_app_warning{
            warning=~"posts_refused|no_impressions|outcome_names|lost_impressions|bad_draws"
          }) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events are being lost to a mistake ({{ $labels.warning }}). The dashboard says what to do."

      - alert: StreamAppImpressionsStopped
        expr: max by (job) (stream_app_warning{warning="impressions_stopped"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Impressions have stopped coming.

      - alert: StreamAppOutcomesStopped
        expr: max by (job) (stream_app_warning{warning="outcomes_stopped"}) == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: Outcomes are not coming, so windows close with no reward.

      - alert: StreamAppOutcomesUnmatched
        expr: max by (job) (stream_app_warning{warning="outcomes_unmatched"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Outcomes come, but none falls in a window.

      - alert: StreamAppOutcomesLate
        expr: max by (job) (stream_app_warning{warning="outcomes_late"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Events come too late for their windows.

      - alert: StreamAppHoldoutShareOff
        expr: max by (job) (stream_app_warning{warning="holdout_share"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A pool's holdout is not the size that the settings give, so its lift may mislead.
