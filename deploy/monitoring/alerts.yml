# Prometheus's job for each cluster must have "millrace" in its name.
groups:
  - name: millrace
    rules:
      - alert: MillraceUnavailable
        expr: max by (job) (millrace_cluster_health{health="unavailable"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some data cannot be read, or nothing can be written. Run `millrace status`.

      - alert: MillraceNoLeader
        expr: >-
          max by (job) (last_over_time(millrace_metad_group_size[1d]))
          unless on (job) millrace_metad_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No metad serves clients. Check the metads, and etcd if there are several.

      - alert: MillraceNeedsAttention
        expr: max by (job) (millrace_cluster_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cluster has a problem that needs a person. Run `millrace status`.

      - alert: MillraceProcessDown
        expr: up{job=~".*millrace.*"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: MillraceNotReady
        expr: millrace_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} at {{ $labels.instance }} cannot work. Its /readyz says why."

      - alert: MillraceTargetDown
        expr: max by (job, target, host) (millrace_target_up == 0 unless millrace_target_paused == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} on {{ $labels.host }} is down."

      - alert: MillraceTargetFailing
        expr: max by (job, target, host) (millrace_target_failing) == 1
        labels: {severity: warning}
        annotations:
          summary: "The drive of target {{ $labels.target }} on {{ $labels.host }} keeps failing. Drain it."

      - alert: MillraceTargetSlow
        expr: max by (job, target, host) (avg_over_time(millrace_target_slow[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} on {{ $labels.host }} is slower than its fellows."

      - alert: MillraceNearlyFull
        expr: >-
          sum by (job) (millrace_target_used_bytes)
          / sum by (job) (millrace_target_capacity_bytes) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The targets are over 85% full, so a repair may find no room.

      - alert: MillraceMetadDriveNearlyFull
        expr: millrace_metad_drive_free_bytes / millrace_metad_drive_capacity_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The drive of the metad at {{ $labels.instance }} is over 90% full."

      - alert: MillraceRepairStalled
        expr: >-
          max by (job) (millrace_cluster_degraded_blobs > 0
          and millrace_cluster_degraded_blobs >= millrace_cluster_degraded_blobs offset 30m)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Blobs lack redundancy, and are getting no fewer. Run `millrace status`.

      - alert: MillraceStandbyBehind
        expr: millrace_metad_journal_lag_batches > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The standby at {{ $labels.instance }} is far behind, and would take over late."

      - alert: MillraceBackupOld
        expr: >-
          max by (job) (time() - millrace_cluster_last_backup_timestamp_seconds > 86400
          and millrace_metad_group_size == 1)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: metad has no standby, and no backup from the last day. Run `millrace meta backup`.

      - alert: MillraceMountErrors
        expr: sum by (job, instance) (increase(millrace_mount_request_errors_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Programs get I/O errors from the mount at {{ $labels.instance }}. See its log."

      - alert: MillraceLoaderStarved
        expr: >-
          sum by (job, job_name) (rate(millrace_job_loader_wait_seconds_total[5m]))
          / sum by (job, job_name) (rate(millrace_job_loader_seconds_total[5m])) > 0.25
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_name }} waits for storage over a quarter of the time."
