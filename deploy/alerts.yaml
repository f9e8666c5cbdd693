# Prometheus alert rules. docs/operations.md says what to do about each.
groups:
  - name: pgsilt
    rules:
      - alert: PgsiltDown
        expr: absent(pgsilt_build_info) or pgsilt_running == 0 or pgsilt_status_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The pipeline is not running, so the source keeps its log."}
      - alert: PgsiltSlotNearlyLost
        expr: pgsilt_wal_held_bytes > 0.7 * (pgsilt_wal_limit_bytes > 0)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The slot holds over 70% of max_slot_wal_keep_size."}
      - alert: PgsiltHoldsMuchLog
        expr: pgsilt_wal_held_bytes > 10e9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The slot holds over 10 GB on the source's disk."}
      - alert: PgsiltLags
        expr: pgsilt_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The archive is over five minutes behind."}
      - alert: PgsiltGap
        expr: pgsilt_gap_open == 1
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "A gap in the log is not mended, so nothing is removed."}
      - alert: PgsiltLostRows
        expr: pgsilt_losses > 0
        for: 0m
        labels: {severity: critical}
        annotations: {summary: "The archive lacks retired rows; run pgsilt audit."}
      - alert: PgsiltProofFailed
        expr: pgsilt_table_proof_equal == 0
        for: 0m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.table }} differs from its archive."}
      - alert: PgsiltRetentionStuck
        expr: pgsilt_task_state{state=~"failed|held"} == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The latest task on {{ $labels.table }} is {{ $labels.state }}."}
      - alert: PgsiltBackupFails
        expr: pgsilt_backup_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The backup cannot be written, or is damaged; pgsilt status says why."}
      - alert: PgsiltBackupOverdue
        expr: pgsilt_backup_overdue == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Two scheduled backups in a row have not happened."}
      - alert: PgsiltLeftPaused
        expr: pgsilt_paused == 1
        for: 24h
        labels: {severity: warning}
        annotations: {summary: "The pipeline has been paused for a day."}
      - alert: PgsiltRelayNearlyFull
        expr: pgsilt_relay_bytes > 0.8 * (pgsilt_relay_max_bytes > 0)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The relay is over 80% of max_size."}
      - alert: PgsiltConsumerNeedsResync
        expr: pgsilt_consumer_resync_needed == 1
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.consumer }} must start again from a snapshot."}
