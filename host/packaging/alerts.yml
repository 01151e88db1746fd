# Example alert rules for the metrics of 'virt-perf monitor --metrics'.
groups:
  - name: virt-perf
    rules:
      - alert: VmStealHigh
        expr: >
          sum without (state) (rate(virt_perf_vcpu_seconds_total{state="steal"}[5m]))
          / sum without (state) (rate(virt_perf_vcpu_seconds_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} waits for a CPU {{ $value | humanizePercentage }} of the time"
      - alert: VmThrottled
        expr: rate(virt_perf_vcpu_throttled_seconds_total[5m]) / virt_perf_vcpus > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A CPU quota stops {{ $labels.vm }} {{ $value | humanizePercentage }} of the time"
      - alert: VmFinding
        expr: virt_perf_finding{kind!~"neighbour|throttling"} == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.vm }} has the finding {{ $labels.kind }}; 'virt-perf top' says more"
      - alert: VirtPerfWroteProfile
        expr: increase(virt_perf_profiles_total[30m]) > 0
        labels:
          severity: info
        annotations:
          summary: "virt-perf has kept a profile of an incident on {{ $labels.instance }}"
      - alert: VirtPerfMonitorDown
        expr: time() - last_over_time(virt_perf_last_interval_timestamp_seconds[1d]) > 300
        labels:
          severity: warning
        annotations:
          summary: "The monitor on {{ $labels.instance }} has written no metrics for five minutes"
