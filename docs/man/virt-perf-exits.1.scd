virt-perf-exits(1)

# NAME

virt-perf-exits - rank VM exits by their cost and cause

# SYNOPSIS

*virt-perf exits* [*-i* _profile_] [*--top* _n_] [*--json*]

# EXAMPLES

```
sudo virt-perf record --all --exits -- sleep 10
sudo virt-perf exits
```

# DESCRIPTION

A row is one VM, reason, guest process and guest function. Its time runs from
each *kvm_exit* to the next *kvm_entry* of that vCPU. Halts are listed apart,
since their time is idleness. The 99th percentile is at most 2% too high.

On x86, each sample that the PMU takes in a guest causes an exit for its NMI.
Those rows are marked with a star, and can include a few NMIs of other sources.
An exit during which perf lost records is counted but gets no time, and a warning
says so.

The table is made when a recording with *kvm:kvm_exit* and *kvm:kvm_entry* is
injected into a directory.

# OPTIONS

*-i*, *--input* _profile_
	_perf.data_ by default.

*--top* _n_
	How many rows to show; 20 by default, and 0 for all.

*--json*
	Print every row, with *vm*, *machine_pid*, *reason*, *halt*, *function*,
	*mode*, *process*, *count*, *timed*, *time_ns*, *mean_ns*, *p99_ns*,
	*profiler*, *in_gaps* and *lost_records*.
	*function* and *process* are null if unknown. *timed* counts the exits whose
	entry was recorded too, and *in_gaps* those whose time fell to lost records.
	*profiler* is true for the starred rows. *lost_records* is the whole recording's.
