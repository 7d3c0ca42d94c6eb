# Prometheus rules. Each alert has an entry of the same name in docs/on-call.md.
groups:
  - name: fabric
    rules:
      - alert: FabricServiceDown
        expr: |
          label_replace(absent(fabric_active{component="gateway"} == 1), "component", "gateway", "", "")
          or label_replace(absent(fabric_active{component="preflight"} == 1), "component", "preflight", "", "")
          or label_replace(absent(fabric_active{component="admission"} == 1), "component", "admission", "", "")
          or label_replace(absent(fabric_active{component="placement"} == 1), "component", "placement", "", "")
          or label_replace(absent(fabric_active{component="provisioner"} == 1), "component", "provisioner", "", "")
          or label_replace(absent(fabric_active{component="executor"} == 1), "component", "executor", "", "")
          or label_replace(absent(fabric_active{component="publisher"} == 1), "component", "publisher", "", "")
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No instance of {{ $labels.component }} is active."}
      - alert: FabricLogUnavailable
        expr: sum(rate(fabric_log_write_failures_total[2m])) > 0 or max(fabric_caught_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "The log is down or full, so nothing is submitted or decided."}
      - alert: FabricServiceBehind
        expr: fabric_log_lag_events > 10000 or fabric_caught_up == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is not keeping up with the log."}
      - alert: FabricUpgradeUnfinished
        expr: max(fabric_rules_ahead) > 0
        for: 24h
        labels: {severity: info}
        annotations: {summary: "An upgrade is half done. `fabctl upgrade` shows what is left."}
      - alert: FabricDecisionsSlow
        expr: histogram_quantile(0.99, rate(fabric_decision_seconds_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} takes more than a second to decide."}
      - alert: FabricMessagesSetAside
        expr: sum(increase(fabric_messages_set_aside_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages could not be read, and were set aside."}
      - alert: FabricJobFaults
        expr: sum by (instance) (increase(fabric_job_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A service met an internal error on a job. Look for job_fault in its log."}
      - alert: FabricJobsNeedAnOperator
        expr: |
          max by (layer, reason) (fabric_oldest_wait_seconds{reason=~"nodes_unavailable|check_unavailable|cluster_unreachable|publication_failing|provider_refused|machines_failing|purchases_stopped|pools_closed|team_removed|internal_error|awaiting_host|machine_misfit|no_machine_fits|preparation_delayed|pod_refused|scheduler_refused"}) > 900
        labels: {severity: warning}
        annotations:
          summary: "Jobs have waited over 15 minutes for {{ $labels.reason }}."
          description: "`fabctl explain {{ $labels.reason }}` says what to do, as does docs/reasons.md."
      - alert: FabricGpusStranded
        expr: |
          sum by (pool) (fabric_gpus{state="stranded"}) / sum by (pool) (fabric_gpus) > 0.2
          and on () sum(fabric_jobs_waiting{reason="no_room"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A fifth of pool {{ $labels.pool }} is stranded while jobs wait for room."}
      - alert: FabricPreemptionsFrequent
        expr: sum(increase(fabric_preemptions_total[1h])) > clamp_min(sum(fabric_jobs_placed), 20)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "More runs are preempted in an hour than are running."}
      - alert: FabricNodeQuarantined
        expr: max by (pool, cause) (fabric_nodes_quarantined{cause=~"failures|check|condition"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} has nodes in quarantine ({{ $labels.cause }})."}
      - alert: FabricFenceFailsOpen
        expr: sum by (pool) (fabric_fence_probes{verdict="not_enforced"}) > 0
        labels: {severity: warning}
        annotations: {summary: "A probe passed its GPU memory limit in pool {{ $labels.pool }}."}
      - alert: FabricGpuTelemetryBlind
        expr: sum(fabric_runs_blind) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "GPU telemetry is all zero under running work."}
      - alert: FabricArchiveFailing
        expr: sum(increase(fabric_archive_failures_total[10m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Old events cannot be archived, so the log keeps growing."}
      - alert: FabricTracesNotExported
        expr: sum(increase(fabric_trace_export_failures_total[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "The trace collector does not take spans."}
      - alert: FabricNoMachineFits
        expr: sum(fabric_jobs_without_shape) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Jobs wait for a machine that no pool can buy."}
      - alert: FabricReservationIdle
        expr: fabric_reservation_idle_machines > 0
        for: 6h
        labels: {severity: info}
        annotations: {summary: "Machines of a paid reservation are not being used."}
