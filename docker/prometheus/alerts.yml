# docs/operations.md says what to do about each alert. Probes and the page's files count in none of the ratios.
groups:
  - name: radvqa-service
    rules:
      # Scraping by annotation gives any job name, so a replica is also recognized by its own series.
      - alert: RadvqaDown
        expr: absent(up{job="radvqa"} == 1 or radvqa_model_info)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.

      - alert: RadvqaReplicaDown
        expr: |
          up{job="radvqa"} == 0
            or (up == 0 and on (job, instance) last_over_time(radvqa_model_info[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: RadvqaFailing
        expr: |
          sum(rate(radvqa_http_requests_total{route=~".*/answer|.*/completions|.*[iI]nfer", status=~"5.."}[5m]))
            / sum(rate(radvqa_http_requests_total{route=~".*/answer|.*/completions|.*[iI]nfer"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: RadvqaOverloaded
        expr: |
          sum(rate(radvqa_http_requests_total{route=~".*/answer|.*/completions|.*[iI]nfer", status="429"}[5m]))
            / sum(rate(radvqa_http_requests_total{route=~".*/answer|.*/completions|.*[iI]nfer"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are turned away."

      # A study takes longer than an image, so its route is left out.
      - alert: RadvqaSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(radvqa_http_request_duration_seconds_bucket{route=~"/v1/answer|.*/completions|.*[iI]nfer"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty takes over a second.

      - alert: RadvqaAuditFailing
        expr: increase(radvqa_audit_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit file."

  - name: radvqa-models
    rules:
      - alert: RadvqaAliasStale
        expr: radvqa_alias_stale == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot follow the alias {{ $labels.alias }}."

      - alert: RadvqaReplicasDiffer
        expr: count(count by (model) (radvqa_model_info{alias="production"})) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replicas serve different versions as production.

      - alert: RadvqaImagesUnfamiliar
        expr: |
          sum(increase(radvqa_answers_total{status="unsupported_image"}[1h]))
            / (sum(increase(radvqa_answers_total[1h])) > 100) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of questions are declined for their image."

      # Against the topic's own past, as a hard topic is unsure even when all is well.
      - alert: RadvqaConfidenceFell
        expr: |
          sum by (topic) (increase(radvqa_answer_confidence_sum[1h]))
            / (sum by (topic) (increase(radvqa_answer_confidence_count[1h])) > 100)
          < 0.8 * sum by (topic) (increase(radvqa_answer_confidence_sum[1d] offset 1h))
            / (sum by (topic) (increase(radvqa_answer_confidence_count[1d] offset 1h)) > 100)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Mean confidence on {{ $labels.topic }} is over a fifth below the day before."

      - alert: RadvqaShadowDisagrees
        expr: |
          sum by (model) (increase(radvqa_shadow_answers_total{outcome="disagree"}[1h]))
            / (sum by (model) (increase(radvqa_shadow_answers_total[1h])) > 100) > 0.3
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} differs on {{ $value | humanizePercentage }} of answers."
