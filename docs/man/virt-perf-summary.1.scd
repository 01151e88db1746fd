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
vhost workers, and its other threads. For a hardware event, CPU time is samples
divided by their frequency.

With switch events it adds how long vCPUs were preempted, and who ran on their
CPU meanwhile. The delay between a wake-up and running is not in switch events,
and is not counted.

# OPTIONS

*-i*, *--input* _profile_
	_perf.data_ by default.

*--json*
	Print an array of objects with *vm*, *machine_pid*, *event*, *samples*,
	*time_ns* and *waiting*. *samples* and *time_ns* each hold *total*,
	*guest_kernel*, *guest_user*, *vcpu_host*, *vhost* and *other*. *waiting*
	holds *time_ns* and *behind*, a list of *name* and *time_ns*. What the
	recording cannot tell is null.
