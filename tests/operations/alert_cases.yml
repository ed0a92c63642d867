# For `promtool test rules`. Each case lists every alert that fires, so a false alarm fails it too.
rule_files: [../../docker/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy service raises nothing
    interval: 1m
    input_series:
      - &up {series: 'up{job="radvqa", instance="a"}', values: 1x240}
      - &served {series: 'radvqa_http_requests_total{route="/v1/answer", status="200"}', values: 0+900x240}
      - {series: 'radvqa_http_requests_total{route="/v1/answer", status="400"}', values: 0+100x240}
      - {series: 'radvqa_http_requests_total{route="/v1/answer", status="429"}', values: 0+10x240}
      - {series: 'radvqa_http_requests_total{route="/readyz", status="503"}', values: 0+100x240}
      - {series: 'radvqa_http_request_duration_seconds_bucket{route="/v1/answer", le="1.0"}', values: 0+99x240}
      - {series: 'radvqa_http_request_duration_seconds_bucket{route="/v1/answer", le="5.0"}', values: 0+100x240}
      - {series: 'radvqa_http_request_duration_seconds_bucket{route="/v1/answer", le="+Inf"}', values: 0+100x240}
      - {series: 'radvqa_audit_failures_total{instance="a"}', values: 3x240}
      - {series: 'radvqa_alias_stale{instance="a", alias="production"}', values: 0x240}
      - &blue {series: 'radvqa_model_info{instance="a", alias="production", model="blue:1"}', values: 1x240}
      - {series: 'radvqa_model_info{instance="a", alias="canary", model="green:1"}', values: 1x240}
      - &answered {series: 'radvqa_answers_total{status="answered"}', values: 0+80x240}
      - {series: 'radvqa_answers_total{status="unsupported_image"}', values: 0+2x240}
      - &counted {series: 'radvqa_answer_confidence_count{topic="abnormality"}', values: 0+10x240}
      - {series: 'radvqa_answer_confidence_sum{topic="abnormality"}', values: 0+2x240}
      - &agreed {series: 'radvqa_shadow_answers_total{model="green:1", outcome="agree"}', values: 0+10x240}
      - {series: 'radvqa_shadow_answers_total{model="green:1", outcome="disagree"}', values: 0+1x240}
    promql_expr_test:
      - &firing {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 4h, exp_samples: []}

  - name: a handful of odd answers is not drift
    interval: 1m
    input_series:
      - *up
      - {series: 'radvqa_answers_total{status="unsupported_image"}', values: 0+1x240}
      - {series: 'radvqa_answer_confidence_count{topic="plane"}', values: 0+1x240}
      - {series: 'radvqa_answer_confidence_sum{topic="plane"}', values: 0+0.9x150 135+0.1x90}
      - {series: 'radvqa_shadow_answers_total{model="green:1", outcome="disagree"}', values: 0+1x240}
    promql_expr_test: [*firing]

  - name: a service that is not even discovered is down
    interval: 1m
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RadvqaDown"}', value: 1}]}

  - name: replicas that are scraped under another job name raise nothing, nor do other targets
    interval: 1m
    input_series:
      - &pod_up {series: 'up{job="kubernetes-pods", instance="a"}', values: 1x240}
      - &pod_model {series: 'radvqa_model_info{job="kubernetes-pods", instance="a"}', values: 1x240}
      - {series: 'up{job="kubernetes-pods", instance="unrelated"}', values: 0x240}
    promql_expr_test: [*firing]

  - name: a replica that stops under another job name is a warning
    interval: 1m
    input_series:
      - *pod_up
      - *pod_model
      - {series: 'up{job="kubernetes-pods", instance="b"}', values: 1x100 0x140}
      - {series: 'radvqa_model_info{job="kubernetes-pods", instance="b"}', values: 1x100 stale}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RadvqaReplicaDown"}', value: 1}]}

  - name: one replica down is a warning that names it
    interval: 1m
    input_series: [*up, {series: 'up{job="radvqa", instance="b"}', values: 0x240}]
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RadvqaReplicaDown"}', value: 1}]}
    alert_rule_test:
      - alertname: RadvqaReplicaDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: radvqa, instance: b}
            exp_annotations: {summary: b does not answer.}

  - name: failures, refusals and slow replies each raise their own alert
    interval: 1m
    input_series:
      - *up
      - *served
      - {series: 'radvqa_http_requests_total{route="/v2/models/{name}/infer", status="504"}', values: 0+20x240}
      - {series: 'radvqa_http_requests_total{route="/v1/answer", status="429"}', values: 0+80x240}
      - {series: 'radvqa_http_request_duration_seconds_bucket{route="/v1/answer", le="1.0"}', values: 0+90x240}
      - {series: 'radvqa_http_request_duration_seconds_bucket{route="/v1/answer", le="5.0"}', values: 0+100x240}
      - {series: 'radvqa_http_request_duration_seconds_bucket{route="/v1/answer", le="+Inf"}', values: 0+100x240}
      - {series: 'radvqa_audit_failures_total{instance="a"}', values: 0+1x240}
    promql_expr_test:
      - <<: *firing
        exp_samples:
          - {labels: '{alertname="RadvqaFailing"}', value: 1}
          - {labels: '{alertname="RadvqaOverloaded"}', value: 1}
          - {labels: '{alertname="RadvqaSlow"}', value: 1}
          - {labels: '{alertname="RadvqaAuditFailing"}', value: 1}

  - name: a promotion that one replica cannot follow shows twice
    interval: 1m
    input_series:
      - *up
      - *blue
      - {series: 'radvqa_model_info{instance="b", alias="production", model="green:1"}', values: 1x240}
      - {series: 'radvqa_alias_stale{instance="a", alias="production"}', values: 1x240}
    promql_expr_test:
      - <<: *firing
        exp_samples:
          - {labels: '{alertname="RadvqaAliasStale"}', value: 1}
          - {labels: '{alertname="RadvqaReplicasDiffer"}', value: 1}

  - name: drift and a shadow that disagrees are noticed
    interval: 1m
    input_series:
      - *up
      - *answered
      - *counted
      - *agreed
      - {series: 'radvqa_answers_total{status="unsupported_image"}', values: 0+20x240}
      - {series: 'radvqa_answer_confidence_sum{topic="abnormality"}', values: 0+8x150 1204+4x90}
      - {series: 'radvqa_shadow_answers_total{model="green:1", outcome="disagree"}', values: 0+10x240}
    promql_expr_test:
      - <<: *firing
        exp_samples:
          - {labels: '{alertname="RadvqaImagesUnfamiliar"}', value: 1}
          - {labels: '{alertname="RadvqaConfidenceFell"}', value: 1}
          - {labels: '{alertname="RadvqaShadowDisagrees"}', value: 1}
