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

Checks perf, permissions, KVM and the clock, and records for one second to see
whether guest samples arrive with addresses. For each target it asks the agent
or qemu-ga what is allowed. Where qemu-ga cannot deploy the agent, it hot-plugs a
channel for a moment to look for an installed one, unless *--no-deploy* is given.
Nothing else is changed. Each problem comes with the
command or XML that mends it. The exit status is 1 if a check fails.

# OPTIONS

*--json*
	Print an array of objects with *subject*, *check*, *detail*, *remedy* and
	*status*: one of *ok*, *warning* and *failure*.
