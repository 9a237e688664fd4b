# These alerts notify people. Do not use them to stop a machine: use the permit, over a plant link.
groups:
  - name: rtdic
    rules:
      - alert: RtdicDown
        expr: up{job="rtdic"} == 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: rtdic has stopped, cannot be reached, or rejects the token. Its alarms are not being watched.

      - alert: RtdicAbsent
        expr: absent(up{job="rtdic"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no rtdic to scrape
          description: No target is in a job called rtdic. Check scrape_configs.

      - alert: RtdicUnhealthy
        expr: rtdic_healthy == 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not measuring"
          description: Fields are late or have too few valid points. `rtdic status` on the rig says why.

      - alert: RtdicAlarmTripped
        expr: rtdic_alarm_trip == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.alarm }} has tripped on {{ $labels.instance }}"
          description: The specimen has passed this alarm's trip level, and the permit is withdrawn.

      - alert: RtdicInstrumentFault
        # Suppressed while the alarm is shelved (6), and while RtdicUnhealthy, which covers every alarm.
        expr: rtdic_alarm_fault == 1 and rtdic_alarm_state != 6 and on (job, instance) rtdic_healthy == 1
        for: 5s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.alarm }} has no valid data on {{ $labels.instance }}"
          description: Its gauge or channel is invalid or stale. This says nothing about the specimen.

      - alert: RtdicDroppingFrames
        expr: sum without (cause) (rate(rtdic_frames_dropped_total[1m])) / rate(rtdic_frames_in_total[1m]) > 0.05
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops {{ $value | humanizePercentage }} of its frames"
          description: See the cause in rtdic_frames_dropped_total. If it is busy, lower the frame rate or the number of points.

      - alert: RtdicNotRecording
        expr: increase(rtdic_fields_unrecorded_total[1m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The recording on {{ $labels.instance }} is missing fields"
          description: The disk is too slow.

      - alert: RtdicRestarted
        expr: increase(rtdic_restarts_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.role }} process was replaced on {{ $labels.instance }}"
          description: It died or hung. The log on the rig says which.

      - alert: RtdicCameraSkew
        expr: rtdic_skew_seconds > 0.001
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "The cameras of {{ $labels.instance }} expose {{ $value | humanizeDuration }} apart"
          description: Skew turns motion into false depth. Check the trigger and its cable.
