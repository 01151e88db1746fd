virt-perf-summary(1)

# NAME

virt-perf-summary - show where each VM's CPU time went

# SYNOPSIS

*virt-perf summary* [*-i* _profile_] [*--json*]

# EXAMPLES

```
sudo virt-perf summary
```

# DESCRIPTION

Ranks the VMs by the first event that samples the CPU, and splits each one's
share into the guest's kernel, its user code, its vCPU threads on the host, its
vhost workers, and its other threads. Samples weigh as much as their periods, as
in *perf report*, and the events of a hybrid CPU's kinds of core count as one.
For a hardware event, the CPU time of all samples is their number divided by
their frequency, and it is shared out by period.

With switch events it adds how long vCPUs were preempted, and who ran on their
CPU meanwhile. The delay between a wake-up and running is not in switch events,
and is not counted. Nor is a wait during which perf lost records; a warning says
how many it lost.

# OPTIONS

*-i*, *--input* _profile_
	_perf.data_ by default.

*--json*
	Print an array of objects with *vm*, *machine_pid*, *event*, *samples*,
	*period*, *time_ns*, *waiting* and *lost_records*. *samples*, *period* and
	*time_ns* each hold *total*, *guest_kernel*, *guest_user*, *vcpu_host*, *vhost*
	and *other*. *waiting* holds *time_ns* and *behind*, a list of *name* and
	*time_ns*. *lost_records* is the whole recording's. What the recording cannot
	tell is null.
