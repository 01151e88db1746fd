virt-perf-doctor(1)

# NAME

virt-perf-doctor - check the host and guests, and say how to mend them

# SYNOPSIS

*virt-perf doctor* [_target_]... [*--json*]

# EXAMPLES

```
sudo virt-perf doctor --all
```

# DESCRIPTION

*doctor* checks perf, permissions, KVM and the clock, and records for one second to see
whether guest samples arrive with addresses. For each target it asks the agent
or qemu-ga what is allowed. Where qemu-ga cannot deploy the agent, it hot-plugs a
channel for a moment to look for an installed one, unless *--no-deploy* is given.
Nothing else is changed. Each problem comes with the
command or XML that mends it. The exit status is 1 if a check fails.

It then lists each VM's settings that often cost time, as warnings of the check
*setting*: a CPU model without AES or AVX2, no paravirtual clock, more vCPUs than
host CPUs, small pages, an inflated balloon, pages that KSM has merged, emulated
disks and NICs, a cache mode that flushes each write, no vhost, one queue for
eight vCPUs, a short tap queue, and each limit on its CPU time, memory, disks or
network. *virt-perf record* shows whether one of them slows the VM down.

# OPTIONS

*--json*
	Print an array of objects with *subject*, *check*, *detail*, *remedy* and
	*status*: one of *ok*, *warning* and *failure*.
