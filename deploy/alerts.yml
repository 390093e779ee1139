# Prometheus rules. Every replica reports the same queues and locks, hence `max`.
groups:
  - name: landfall
    rules:
      - alert: LandfallAbsent
        expr: absent(atlantis_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is being scraped, so webhooks may be getting lost.
      - alert: LandfallDatabaseDown
        expr: max by (namespace, job) (atlantis_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica can reach the database, so webhooks are being refused.
      - alert: LandfallApplyInterrupted
        expr: max by (namespace, job) (atlantis_locks_interrupted) > 0
        labels: {severity: critical}
        annotations:
          summary: An apply was cut off. Check its state, and then plan the project again.
      - alert: LandfallRunsWaiting
        expr: max by (namespace, job) (atlantis_queue_oldest_seconds{queue="runs"}) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A run has waited for over 15 minutes. Add replicas, or raise --parallel-pool-size.
      - alert: LandfallForgeLagging
        expr: max by (namespace, job, queue) (atlantis_queue_oldest_seconds{queue=~"events|outbox"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Webhooks or comments are over 5 minutes late. The log says what the code host answers.
      - alert: LandfallTasksUndone
        expr: max by (namespace, job) (atlantis_tasks_owed) > 0 or max by (namespace, job) (delta(atlantis_tasks_given_up[1h])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A status or a comment is overdue, or a task was given up. The page Undone says why.
      - alert: LandfallRateLimitLow
        expr: atlantis_forge_rate_limit_remaining < 250 and on (instance) sum by (instance) (rate(atlantis_forge_requests_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Little is left of the code host's rate limit.
      - alert: LandfallWebhooksRefused
        expr: sum by (namespace, job, status) (increase(atlantis_webhooks_total{status=~"400|5.."}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Webhooks are being refused. With status 400, the webhook secret may differ.
