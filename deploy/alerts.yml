# Prometheus rules for Seawall. List this file under `rule_files`.
# The rules assume that each `job` is one fleet. docs/operating.md explains each alert.
groups:
  - name: seawall
    rules:
      - record: job_origin:seawall_origin_calls:rate5m
        expr: sum by (job, origin) (rate(seawall_origin_calls_total[5m]))

      - alert: SeawallStampedes
        expr: sum by (job, cache) (rate(seawall_stampedes_total[5m])) * 60 > 50
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} coalesces {{ $value | humanize }} stampedes per minute'
          description: >-
            Request coalescing protects the origin, but many reads wait for each load. Look for hot
            keys that are invalidated repeatedly, or for a slow query. If the keys expire, set
            serve_stale.

      # The baseline ends 10 minutes ago, so that a spike does not immediately raise its own
      # threshold. The alert requires at least 30 minutes of history.
      - alert: SeawallOriginRateHigh
        expr: |
          job_origin:seawall_origin_calls:rate5m > 3 * avg_over_time(job_origin:seawall_origin_calls:rate5m[1h] offset 10m)
          and job_origin:seawall_origin_calls:rate5m > 5
          and job_origin:seawall_origin_calls:rate5m offset 30m
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Origin {{ $labels.origin }} receives {{ $value | humanize }} calls per second, over 300% of its baseline'
          description: >-
            Look for many reads of nonexistent keys (add a filter), a cleared cache, or a Redis that
            was flushed, is evicting or is unavailable. If the origin is overloaded, lower its
            max_concurrency or set its rate_limit.

      - alert: SeawallLeaseWaitHigh
        expr: |
          histogram_quantile(0.95, sum by (job, cache, le) (rate(seawall_lease_wait_seconds_bucket[5m]))) > 0.5
          and sum by (job, cache) (increase(seawall_lease_wait_seconds_count[5m])) >= 20
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} waits {{ $value | humanizeDuration }} for loads on other instances (95th percentile)'
          description: >-
            If origin calls are equally slow, optimize the query. If loads are queued, the origin is
            at max_concurrency. Otherwise look for instances that crash or stall during a load.

      - alert: SeawallHitRatioLow
        expr: |
          sum by (job, cache) (rate(seawall_reads_total{source=~"local|redis|filter"}[5m]))
            / sum by (job, cache) (rate(seawall_reads_total[5m])) < 0.8
          and sum by (job, cache) (rate(seawall_reads_total[5m])) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} has a hit ratio of only {{ $value | humanizePercentage }}'
          description: >-
            If many reads are for nonexistent keys, add a filter. Otherwise look for evictions in
            Redis, a short ttl, frequent clears, or values larger than max_value.

      # The 1m range keeps the alert firing while a circuit breaker closes and reopens.
      - alert: SeawallOriginBreakerOpen
        expr: max_over_time(seawall_origin_breaker_open[1m]) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Origin {{ $labels.origin }} is failing, and its circuit breaker is open on {{ $labels.instance }}'
          description: >-
            Misses return a stale value, a fallback or an error. The instance's log has the cause.
            The circuit breaker closes automatically when the origin recovers. Do not clear caches
            until then.

      - alert: SeawallRedisBreakerOpen
        expr: max_over_time(seawall_redis_breaker_open[1m]) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'Commands from {{ $labels.instance }} to Redis {{ $labels.node }} fail or time out'
          description: >-
            Misses are loaded from the origin, within the origin's limits. Check the node's SLOWLOG,
            memory and network, and compare redis.timeout with the node's latency.

      - alert: SeawallRedisLinkUntrusted
        expr: seawall_redis_link_trusted == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has no confirmed connection to Redis {{ $labels.role }} {{ $labels.node }}'
          description: >-
            Invalidation messages from the node may be lost, so the node's keys are loaded more
            often. The instance's log has the cause. Restore the node, or fail over to a replica.

      - alert: SeawallStockOutcomeUnknown
        expr: >-
          sum by (job, stock) (rate(seawall_stock_orders_total{outcome="unknown"}[2m]))
          > 0.01 * sum by (job, stock) (rate(seawall_stock_orders_total[2m]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'More than 1% of the orders of stock {{ $labels.stock }} have an unknown outcome'
          description: >-
            The ledger is failing or slow, so order requests return 503 and must be retried. No unit
            is oversold. The instances' logs have the cause.

      - alert: SeawallFeedStalled
        expr: seawall_feed_stalled == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'Feed {{ $labels.feed }} is stalled on {{ $labels.instance }}'
          description: >-
            Entries in the feed's caches are fresh for only max_staleness, so the origin receives
            more calls. GET /feeds on the admin listener returns the last error. On PostgreSQL,
            monitor disk usage, because the replication slot retains WAL.

      - alert: SeawallAuditMismatch
        expr: sum by (job, cache) (increase(seawall_audit_mismatches_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} has served values that differ from the origin'
          description: >-
            A writer does not invalidate its keys, and the audit repairs only the keys that it
            samples. Search the log for event="mismatch" to find an affected key, add the
            invalidation to the writer of that key, then clear the cache.
