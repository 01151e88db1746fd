virt-perf-diff(1)

# NAME

virt-perf-diff - compare two profiles

# SYNOPSIS

*virt-perf diff* [_option_]... _before_ _after_

# EXAMPLES

```
sudo virt-perf diff perf.data.old perf.data
sudo virt-perf diff --vm db --flame diff.html before after
```

# DESCRIPTION

*diff* matches VMs, processes and functions by their names, so the guests may have
been restarted in between. Each table has the largest change first, and gives the
figure after, with the change in brackets. Figures are rates over each profile's
window, so the two profiles need not be of one length.

*GUEST*
	CPU time in the guest, as a percentage of one CPU.

*HOST*
	The host's CPU time for the guest. It is charged to the guest's current process, and with
	*--exits* to the function that made the exit. The VMM's other threads and the
	host's own programs have rows of their own. What a clock cannot sample, but a
	trace or the scheduler has counted, is spread over the guest's samples. On arm64
	a profile without a trace or those counts has no *HOST*, and *GUEST* includes the host's work
	inside *KVM_RUN*.

*WAITING*, *EXITS/S*
	The time that the vCPUs waited for a CPU, and their exits. Below the level of a
	VM, both profiles need *--exits*.

The last table has the counters of *virt-perf-counters*(7) that have changed by a fifth
or more, and before those the settings that differ. Disks and threads are compared by
their names. Interfaces whose names differ, as after a restart, are compared as a whole.

A dash stands for a figure that is zero in both profiles, or that one profile does not have for that VM. If a
profile has no times, as when it has cycles without the scheduler's counts, CPU time is a percentage of all samples instead.

If a profile was extracted, only its VMs are compared, and not the host's work for
them. One of the two profiles may be - for a pipe.

# OPTIONS

*--vm* _name_
	Only this VM, which both must have. It can be repeated.

*--time* _range_
	Only this time of each profile, as in *10%-90%*.

*--top* _n_
	How many rows each table shows; 15 by default, and 0 for all. The table of counters
	shows that many for each of that many VMs.

*--flame* _file_
	Also write a differential flame graph. Red frames have grown and blue ones have
	shrunk. Its widths come from either profile, so that stacks which have gone can
	be seen too.

*--json*
	Print every row, with *level* (*vm*, *process* or *function*), *vm*, *process*,
	*function*, *percent_of* (*cpu* or *samples*), *before* and *after*. Those two
	hold *guest_percent*, *host_percent*, *waiting_percent* and *exits_per_second*,
	each null if that profile does not have it. The row of a VM that both profiles have
	also lists its *counters*, each with *name*, *instance*, *before* and *after*. A sum
	is given for each second there, and one of nanoseconds in percent.
