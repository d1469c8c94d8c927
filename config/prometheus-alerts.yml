# Alerts for Hyoid nodes that are scraped as the job "hyoid". See docs/it/monitoring.md.
# The thresholds are a starting point. Adjust them to your hospital's traffic.
groups:
  - name: hyoid
    rules:
      - alert: HyoidDown
        expr: up{job="hyoid"} == 0 or absent(up{job="hyoid"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Hyoid does not answer. Run `hyoid health`, read its log, and start it again.

      - alert: HyoidPartDown
        expr: hyoid_part_up == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Part of Hyoid is down ({{ $labels.part }}). Read its log, and restart it.

      - alert: HyoidLedgerUnreadable
        expr: hyoid_ledger_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Hyoid cannot read its database. Read its log, and check the data folder's disk.

      - alert: HyoidNoWorker
        expr: hyoid_workers == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No study is being analysed. Start `hyoid worker`, or read its log.

      # Fires after two days without an arrival. To allow for the weekend, it waits four days if the
      # last arrival was on a Thursday (day 4), Friday or Saturday, in UTC.
      - alert: HyoidSilent
        expr: |
          time() - (hyoid_last_arrival_timestamp_seconds > 0)
            > 86400 * (2 + 2 * (day_of_week(hyoid_last_arrival_timestamp_seconds) >= bool 4))
        labels: {severity: warning}
        annotations:
          summary: Nothing has reached Hyoid for two working days. Check the PACS's routing rule.

      # Three days is longer than a weekend. The one-hour range stops a restart of the node from
      # resetting the three days.
      - alert: HyoidNeverReceived
        expr: max_over_time(hyoid_last_arrival_timestamp_seconds[1h]) == 0
        for: 3d
        labels: {severity: warning}
        annotations:
          summary: Nothing has ever reached Hyoid. Add a routing rule to the PACS.

      - alert: HyoidOutboxOld
        expr: hyoid_outbox_oldest_age_seconds > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Results for {{ $labels.destination }} are over an hour old. Run `hyoid check`.

      - alert: HyoidFewRecordsMatch
        expr: |
          sum without (record) (hyoid_recently_assessed_studies{record="matched"})
            / (sum without (record) (hyoid_recently_assessed_studies{record!="not_asked"}) >= 10)
            < 0.8
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Only {{ $value | humanizePercentage }} of studies found their chart.
            Run `hyoid check`, and check fhir.identifier_system.

      - alert: HyoidCertificateExpiring
        expr: hyoid_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.setting }} has under 30 days left. Renew it, and restart Hyoid."

      - alert: HyoidCertificateUnreadable
        expr: hyoid_certificate_readable == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.setting }} cannot be read. Make it a PEM file that Hyoid may read."

      - alert: HyoidStudiesFailed
        expr: hyoid_studies{state="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Failed studies: {{ $value }}. Find them with `hyoid status`, read the log,
            and send them again or `hyoid forget` them.

      - alert: HyoidQueueGrowing
        expr: hyoid_studies{state="queued"} > 10 and delta(hyoid_studies{state="queued"}[30m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Studies come faster than Hyoid analyses them. Route fewer, or give it a GPU.

      # A reassessed study already looks old when it joins the queue, so this rule waits an hour.
      - alert: HyoidQueueStuck
        expr: hyoid_queue_oldest_age_seconds > 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A study has been queued for over an hour. See why with `hyoid status`.

      - alert: HyoidDiskLow
        expr: hyoid_disk_free_bytes < hyoid_disk_reserve_bytes + 10 * 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Under 10 GiB until Hyoid refuses images. Make room, or shorten [retention].

      - alert: HyoidInstancesRefused
        expr: increase(hyoid_instances_refused_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Hyoid refused images ({{ $labels.cause }}). Read its log, and send them again.

      - alert: HyoidModelChanged
        expr: hyoid_model_alert{kind!="review", kind!="failure", kind!="pathology"} == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }} is not as it was evaluated ({{ $labels.kind }}).
            See `hyoid models monitor`, and evaluate it again or retire it.

      - alert: HyoidModelFailed
        expr: hyoid_model_alert{kind="failure"} == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }} did not load or run, so its answers are "not assessed".
            `hyoid models list` gives the cause.

      - alert: HyoidPathologyUnread
        expr: hyoid_model_alert{kind="pathology"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The EHR does not give the pathology, so the accuracy of {{ $labels.model }} is not being measured.

      - alert: HyoidGpuUnusable
        expr: hyoid_gpu_unusable == 1
        labels: {severity: warning}
        annotations:
          summary: A worker's GPU cannot be used, and the CPU does its work. The console's Models page gives the cause.

      - alert: HyoidModelReviewOverdue
        expr: hyoid_model_alert{kind="review"} == 1
        labels: {severity: warning}
        annotations:
          summary: The review of {{ $labels.model }} is overdue. Approve it again, or retire it.
