# Run with `promtool test rules deploy/alerts.test.yml`.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: no alert fires for a busy fleet just within every threshold
    interval: 1m
    input_series:
      - series: 'seawall_stampedes_total{job="seawall", instance="a", cache="product"}'
        values: 0+49x120
      - series: 'seawall_origin_calls_total{job="seawall", instance="a", origin="shop", outcome="ok"}'
        values: 0+6000x80 497000+17000x39
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="0.5"}'
        values: 0+96x120
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="1.0"}'
        values: 0+100x120
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="+Inf"}'
        values: 0+100x120
      - series: 'seawall_lease_wait_seconds_count{job="seawall", instance="a", cache="product"}'
        values: 0+100x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="local"}'
        values: 0+2700x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="redis"}'
        values: 0+2700x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="filter"}'
        values: 0+2700x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="origin"}'
        values: 0+1900x120
      - series: 'seawall_origin_breaker_open{job="seawall", instance="a", origin="shop"}'
        values: 0x120
      - series: 'seawall_redis_breaker_open{job="seawall", instance="a", node="r:6379", role="primary"}'
        values: 0x120
      - series: 'seawall_redis_link_trusted{job="seawall", instance="a", node="r:6379", role="primary"}'
        values: 1x120
      - series: 'seawall_feed_stalled{job="seawall", instance="a", feed="shop"}'
        values: 0x120
      - series: 'seawall_audit_mismatches_total{job="seawall", instance="a", cache="product"}'
        values: 0x120
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: no alert fires for bad ratios at a low request rate
    interval: 1m
    input_series:
      - series: 'seawall_origin_calls_total{job="seawall", instance="a", origin="shop", outcome="ok"}'
        values: 0+6x80 720+240x39
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="0.5"}'
        values: 0+0x120
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="1.0"}'
        values: 0+3x120
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="+Inf"}'
        values: 0+3x120
      - series: 'seawall_lease_wait_seconds_count{job="seawall", instance="a", cache="product"}'
        values: 0+3x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="local"}'
        values: 0+10x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="origin"}'
        values: 0+500x120
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: no alert fires for a start, a restart or short failures
    interval: 1m
    input_series:
      - series: 'seawall_origin_calls_total{job="seawall", instance="a", origin="shop", outcome="ok"}'
        values: _x10 0+600x5 6000+3000x40 0+3000x50
      - series: 'seawall_origin_breaker_open{job="seawall", instance="a", origin="shop"}'
        values: 0x9 1 0x99
      - series: 'seawall_redis_link_trusted{job="seawall", instance="a", node="r:6379", role="primary"}'
        values: 1x9 0 1x99
      - series: 'seawall_feed_stalled{job="seawall", instance="a", feed="shop"}'
        values: 1 0x99
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: stampedes are summed over instances
    interval: 1m
    input_series:
      - series: 'seawall_stampedes_total{job="seawall", instance="a", cache="product"}'
        values: 0+26x20
      - series: 'seawall_stampedes_total{job="seawall", instance="b", cache="product"}'
        values: 0+26x20
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="SeawallStampedes"}', value: 1 }]

  - name: the origin call rate is four times its baseline
    interval: 1m
    input_series:
      - series: 'seawall_origin_calls_total{job="seawall", instance="a", origin="shop", outcome="ok"}'
        values: 0+600x80 50400+2400x39
    promql_expr_test:
      - expr: *firing
        eval_time: 80m
        exp_samples: []
      - expr: *firing
        eval_time: 91m
        exp_samples: [{ labels: '{alertname="SeawallOriginRateHigh"}', value: 1 }]

  - name: 15% of lease waits are slow
    interval: 1m
    input_series:
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="0.5"}'
        values: 0+85x120
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="1.0"}'
        values: 0+100x120
      - series: 'seawall_lease_wait_seconds_bucket{job="seawall", instance="a", cache="product", le="+Inf"}'
        values: 0+100x120
      - series: 'seawall_lease_wait_seconds_count{job="seawall", instance="a", cache="product"}'
        values: 0+100x120
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="SeawallLeaseWaitHigh"}', value: 1 }]

  - name: the hit ratio is 79%
    interval: 1m
    input_series:
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="local"}'
        values: 0+7900x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="origin"}'
        values: 0+2000x120
      - series: 'seawall_reads_total{job="seawall", instance="a", cache="product", source="error"}'
        values: 0+100x120
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="SeawallHitRatioLow"}', value: 1 }]

  - name: an origin's circuit breaker is open
    interval: 1m
    input_series:
      - series: 'seawall_origin_breaker_open{job="seawall", instance="a", origin="shop"}'
        values: 0 1 1 1 1 0 0 0
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="SeawallOriginBreakerOpen"}', value: 1 }]
      - expr: *firing
        eval_time: 7m
        exp_samples: []

  - name: a Redis node's circuit breaker is open
    interval: 1m
    input_series:
      - series: 'seawall_redis_breaker_open{job="seawall", instance="a", node="r:6379", role="primary"}'
        values: 0 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="SeawallRedisBreakerOpen"}', value: 1 }]

  - name: a Redis connection is unconfirmed
    interval: 1m
    input_series:
      - series: 'seawall_redis_link_trusted{job="seawall", instance="a", node="r:6379", role="primary"}'
        values: 1 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="SeawallRedisLinkUntrusted"}', value: 1 }]

  - name: the ratio of orders with an unknown outcome exceeds 1%
    interval: 1m
    input_series:
      - series: 'seawall_stock_orders_total{job="seawall", instance="a", stock="sale", outcome="taken"}'
        values: 0+1000x20
      - series: 'seawall_stock_orders_total{job="seawall", instance="a", stock="sale", outcome="unknown"}'
        values: 0+9x9 100+20x10
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="SeawallStockOutcomeUnknown"}', value: 1 }]

  - name: a feed is stalled
    interval: 1m
    input_series:
      - series: 'seawall_feed_stalled{job="seawall", instance="a", feed="shop"}'
        values: 0 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="SeawallFeedStalled"}', value: 1 }]

  - name: the audit finds one mismatch
    interval: 1m
    input_series:
      - series: 'seawall_audit_mismatches_total{job="seawall", instance="a", cache="product"}'
        values: 0x4 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="SeawallAuditMismatch"}', value: 1 }]
      - expr: *firing
        eval_time: 25m
        exp_samples: []
