virt-perf-list(1)

# NAME

virt-perf-list - list the running VMs, and how each can be reached

# SYNOPSIS

*virt-perf list* [_target_]... [*--json*]

# EXAMPLES

```
sudo virt-perf list
```

# DESCRIPTION

*list* prints libvirt's domains, and the KVM processes that libvirt does not know. Those processes
get the name in QEMU's *-name* or Firecracker's *--id*, or else _vm-PID_. *list*
sends nothing to a guest, so it cannot see blocked qemu-ga commands;
*virt-perf-doctor*(1) can.

# OPTIONS

*--json*
	Print an array of objects with *name*, *uuid*, *pid*, *vcpus*, *libvirt*,
	*detail* and *way*: one of *agent*, *deploy*, *memory*, *qemu-ga* and *none*,
	or *shared* while a *monitor* or *top* follows the VM.
