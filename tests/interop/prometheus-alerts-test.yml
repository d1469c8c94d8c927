# For `promtool test rules`. Time starts on Thursday 1 January 1970.
rule_files: [../../config/prometheus-alerts.yml]
evaluation_interval: 5m

tests:
  - name: down, but not for a restart
    interval: 5m
    input_series:
      - {series: 'up{job="hyoid"}', values: 1 0 1 0 0}
      - {series: 'up{job="other"}', values: 0x4}
    alert_rule_test:
      - {eval_time: 5m, alertname: HyoidDown, exp_alerts: []}
      - eval_time: 20m
        alertname: HyoidDown
        exp_alerts:
          - exp_labels: {severity: critical, job: hyoid}
            exp_annotations: &down
              summary: Hyoid does not answer. Run `hyoid health`, read its log, and start it again.

  - name: never scraped
    interval: 5m
    alert_rule_test:
      - eval_time: 10m
        alertname: HyoidDown
        exp_alerts:
          - {exp_labels: {severity: critical, job: hyoid}, exp_annotations: *down}

  - name: faults that last, and not those that pass
    interval: 5m
    input_series:
      - {series: 'hyoid_part_up{part="models"}', values: 0 0 1 0x3}
      - {series: 'hyoid_part_up{part="listener"}', values: 1x6}
      - {series: hyoid_ledger_up, values: 1 0 1 0x3}
      - {series: 'hyoid_certificate_readable{setting="tls.ca_file"}', values: 1 0 1 0x3}
      - {series: 'hyoid_certificate_readable{setting="fhir.ca_file"}', values: 1x6}
    alert_rule_test:
      - {eval_time: 5m, alertname: HyoidPartDown, exp_alerts: []}
      - {eval_time: 5m, alertname: HyoidLedgerUnreadable, exp_alerts: []}
      - {eval_time: 5m, alertname: HyoidCertificateUnreadable, exp_alerts: []}
      - eval_time: 30m
        alertname: HyoidPartDown
        exp_alerts:
          - exp_labels: {severity: critical, part: models}
            exp_annotations:
              summary: Part of Hyoid is down (models). Read its log, and restart it.
      - eval_time: 30m
        alertname: HyoidLedgerUnreadable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Hyoid cannot read its database. Read its log, and check the data folder's disk.
      - eval_time: 30m
        alertname: HyoidCertificateUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, setting: tls.ca_file}
            exp_annotations:
              summary: tls.ca_file cannot be read. Make it a PEM file that Hyoid may read.

  - name: silence since noon on a Friday, since noon on a Monday, and always
    interval: 5m
    input_series:
      - {series: 'hyoid_last_arrival_timestamp_seconds{instance="friday"}', values: 129600x1900}
      - {series: 'hyoid_last_arrival_timestamp_seconds{instance="monday"}', values: 388800x1900}
      - series: 'hyoid_last_arrival_timestamp_seconds{instance="restarted"}'
        values: 0x400 stale _ _ 0x1500
    alert_rule_test:
      - {eval_time: 5d11h, alertname: HyoidSilent, exp_alerts: []}
      - eval_time: 6d11h
        alertname: HyoidSilent
        exp_alerts:
          - &friday
            exp_labels: {severity: warning, instance: friday}
            exp_annotations: &silent
              summary: Nothing has reached Hyoid for two working days. Check the PACS's routing rule.
      - eval_time: 6d13h
        alertname: HyoidSilent
        exp_alerts:
          - *friday
          - {exp_labels: {severity: warning, instance: monday}, exp_annotations: *silent}
      - {eval_time: 2d23h, alertname: HyoidNeverReceived, exp_alerts: []}
      - eval_time: 3d1h
        alertname: HyoidNeverReceived
        exp_alerts:
          - exp_labels: {severity: warning, instance: restarted}
            exp_annotations:
              summary: Nothing has ever reached Hyoid. Add a routing rule to the PACS.

  - name: one of two destinations is down
    interval: 5m
    input_series:
      - {series: 'hyoid_outbox_oldest_age_seconds{destination="archive"}', values: 0+300x20}
      - {series: 'hyoid_outbox_oldest_age_seconds{destination="research"}', values: 20x20}
    alert_rule_test:
      - {eval_time: 55m, alertname: HyoidOutboxOld, exp_alerts: []}
      - eval_time: 75m
        alertname: HyoidOutboxOld
        exp_alerts:
          - exp_labels: {severity: critical, destination: archive}
            exp_annotations:
              summary: Results for archive are over an hour old. Run `hyoid check`.

  - name: the match rate needs ten studies for which the server was asked
    interval: 5m
    input_series:
      - {series: 'hyoid_recently_assessed_studies{instance="bad",record="matched"}', values: 6x15}
      - {series: 'hyoid_recently_assessed_studies{instance="bad",record="none"}', values: 2x15}
      - {series: 'hyoid_recently_assessed_studies{instance="bad",record="mismatch"}', values: 2x15}
      - {series: 'hyoid_recently_assessed_studies{instance="few",record="matched"}', values: 0x15}
      - {series: 'hyoid_recently_assessed_studies{instance="few",record="none"}', values: 9x15}
      - {series: 'hyoid_recently_assessed_studies{instance="few",record="not_asked"}', values: 9x15}
      - {series: 'hyoid_recently_assessed_studies{instance="good",record="matched"}', values: 9x15}
      - {series: 'hyoid_recently_assessed_studies{instance="good",record="none"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 30m, alertname: HyoidFewRecordsMatch, exp_alerts: []}
      - eval_time: 70m
        alertname: HyoidFewRecordsMatch
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: >-
                Only 60% of studies found their chart.
                Run `hyoid check`, and check fhir.identifier_system.

  - name: a certificate with 30 days and an hour left
    interval: 5m
    input_series:
      - series: 'hyoid_certificate_expiry_timestamp_seconds{setting="tls.certificate"}'
        values: 2595600x15
    alert_rule_test:
      - {eval_time: 55m, alertname: HyoidCertificateExpiring, exp_alerts: []}
      - eval_time: 65m
        alertname: HyoidCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, setting: tls.certificate}
            exp_annotations:
              summary: tls.certificate has under 30 days left. Renew it, and restart Hyoid.

  - name: failed studies, until they are dealt with
    interval: 5m
    input_series:
      - {series: 'hyoid_studies{state="failed"}', values: 0 2 0}
      - {series: 'hyoid_studies{state="skipped"}', values: 7x2}
    alert_rule_test:
      - eval_time: 5m
        alertname: HyoidStudiesFailed
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations:
              summary: >-
                Failed studies: 2. Find them with `hyoid status`, read the log,
                and send them again or `hyoid forget` them.
      - {eval_time: 10m, alertname: HyoidStudiesFailed, exp_alerts: []}

  - name: a queue that grows, and a burst that drains
    interval: 5m
    input_series:
      - {series: 'hyoid_studies{instance="growing",state="queued"}', values: 0+2x24}
      - {series: 'hyoid_studies{instance="draining",state="queued"}', values: 0 200-5x23}
      - {series: 'hyoid_queue_oldest_age_seconds{instance="stuck"}', values: 3000+300x24}
      - {series: 'hyoid_queue_oldest_age_seconds{instance="reassessing"}', values: 0 900000 0x22}
    alert_rule_test:
      - {eval_time: 1h, alertname: HyoidQueueGrowing, exp_alerts: []}
      - eval_time: 2h
        alertname: HyoidQueueGrowing
        exp_alerts:
          - exp_labels: {severity: warning, instance: growing, state: queued}
            exp_annotations:
              summary: Studies come faster than Hyoid analyses them. Route fewer, or give it a GPU.
      - {eval_time: 5m, alertname: HyoidQueueStuck, exp_alerts: []}
      - eval_time: 2h
        alertname: HyoidQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations:
              summary: A study has been queued for over an hour. See why with `hyoid status`.

  - name: the disk nears its reserve
    interval: 5m
    input_series:
      - {series: hyoid_disk_free_bytes, values: 32e9x5 30e9x5}
      - {series: hyoid_disk_reserve_bytes, values: 20e9x11}
    alert_rule_test:
      - {eval_time: 25m, alertname: HyoidDiskLow, exp_alerts: []}
      - eval_time: 50m
        alertname: HyoidDiskLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Under 10 GiB until Hyoid refuses images. Make room, or shorten [retention].

  - name: the first refusal, and not those of long ago
    interval: 5m
    input_series:
      - {series: 'hyoid_instances_refused_total{cause="disk_full"}', values: 0 0 1x20}
      - {series: 'hyoid_instances_refused_total{cause="unreadable"}', values: 4x22}
    alert_rule_test:
      - eval_time: 10m
        alertname: HyoidInstancesRefused
        exp_alerts:
          - exp_labels: {severity: warning, cause: disk_full}
            exp_annotations:
              summary: Hyoid refused images (disk_full). Read its log, and send them again.
      - {eval_time: 90m, alertname: HyoidInstancesRefused, exp_alerts: []}

  - name: a protocol changes, and later a review falls due
    interval: 5m
    input_series:
      - {series: 'hyoid_model_alert{model="throat", kind="protocol"}', values: 0 1 0}
      - {series: 'hyoid_model_alert{model="throat", kind="review"}', values: 0 0 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: HyoidModelChanged
        exp_alerts:
          - exp_labels: {severity: warning, model: throat, kind: protocol}
            exp_annotations:
              summary: >-
                throat is not as it was evaluated (protocol).
                See `hyoid models monitor`, and evaluate it again or retire it.
      - {eval_time: 5m, alertname: HyoidModelReviewOverdue, exp_alerts: []}
      - {eval_time: 10m, alertname: HyoidModelChanged, exp_alerts: []}
      - eval_time: 10m
        alertname: HyoidModelReviewOverdue
        exp_alerts:
          - exp_labels: {severity: warning, model: throat, kind: review}
            exp_annotations:
              summary: The review of throat is overdue. Approve it again, or retire it.

  - name: a model fails, and later a GPU does
    interval: 5m
    input_series:
      - {series: 'hyoid_model_alert{model="throat", kind="failure"}', values: 0 1 0}
      - {series: hyoid_gpu_unusable, values: 0 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HyoidModelFailed, exp_alerts: []}
      - eval_time: 5m
        alertname: HyoidModelFailed
        exp_alerts:
          - exp_labels: {severity: warning, model: throat, kind: failure}
            exp_annotations:
              summary: >-
                throat did not load or run, so its answers are "not assessed".
                `hyoid models list` gives the cause.
      - {eval_time: 5m, alertname: HyoidModelChanged, exp_alerts: []}
      - {eval_time: 5m, alertname: HyoidGpuUnusable, exp_alerts: []}
      - eval_time: 10m
        alertname: HyoidGpuUnusable
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A worker's GPU cannot be used, and the CPU does its work. The console's Models page gives the cause.

  - name: the last worker stops
    interval: 5m
    input_series:
      - {series: hyoid_workers, values: 2 1 0 0}
    alert_rule_test:
      - {eval_time: 10m, alertname: HyoidNoWorker, exp_alerts: []}
      - eval_time: 15m
        alertname: HyoidNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No study is being analysed. Start `hyoid worker`, or read its log.

  - name: the EHR stops giving the pathology
    interval: 5m
    input_series:
      - {series: 'hyoid_model_alert{model="throat", kind="pathology"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 30m, alertname: HyoidPathologyUnread, exp_alerts: []}
      - {eval_time: 70m, alertname: HyoidModelChanged, exp_alerts: []}
      - eval_time: 70m
        alertname: HyoidPathologyUnread
        exp_alerts:
          - exp_labels: {severity: warning, model: throat, kind: pathology}
            exp_annotations:
              summary: The EHR does not give the pathology, so the accuracy of throat is not being measured.
