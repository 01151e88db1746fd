virt-perf-summary(1)

# NAME

virt-perf-summary - show where each VM's time went, and what slows it down

# SYNOPSIS

*virt-perf summary* [*-i* _profile_] [*--vm* _name_]... [*--time* _start_,_end_] [*--json*]

# EXAMPLES

```
sudo virt-perf summary
sudo virt-perf summary --vm db --time 50%-100% --json
```

# DESCRIPTION

All figures cover one window, which opens with the recording's first sample.

The first table ranks the VMs by the first event that samples the CPU. It splits
each one's share into the guest's kernel, its user code, its vCPU threads on the
host, its vhost workers, and its other threads. Samples weigh as much as their
periods, as in *perf report*, and the events of a hybrid CPU's kinds of core
count as one. With switch records, *WAITED* is how long the vCPUs waited for a
CPU, and *BEHIND* is who had that CPU. Both are unknown with perf's *-p* and *-C*.

A clock's samples measure time. Cycles do not, since they stop while a CPU idles and
their speed varies. A VM's time then comes from the scheduler's counts, and that
of the host's programs from the mean speed of its CPUs. A recording of cycles
without those counts, or of any other event, gives shares and no times.

Samples cannot always see the host's work for a vCPU. A clock cannot fire while
KVM handles an exit with interrupts off, so *HOST* is a lower bound unless a trace
of exits corrects it. arm64 reports all that happens inside *KVM_RUN* as the
guest's, so *record* takes *cycles:G,cycles:H* there. The samples of *cycles:H* bear
the guest code for which the host worked, and *diff* compares only the guests' half.
With one event, the scheduler's count of guest time divides the two.

The second table accounts for all of the vCPUs' time.

*GUEST*, *HOST*
	On a CPU, in the guest or outside it. Interrupts on that CPU count here too.

*STEAL*
	Waiting for a CPU, after a preemption or a wake-up.

*ASLEEP*
	Halted, or blocked in the host. A guest that idles without an exit, as with
	*cpu-pm=on* or haltpoll, counts here too, though it keeps its CPU. To detect that, virt-perf needs
	the names of the guest's kernel, or for *cpu-pm=on* a PMU.

*HALT-POLLING*
	The part of *HOST* in which KVM polled for the end of a halt.

*THROTTLED*
	The part of *STEAL* that a cgroup's CPU quota explains. A quota that several
	VMs share counts for each of them.

*EXITS/S*
	Without the exits that samples cause: one for each of the host's samples of the
	guest, and two for each of the guest's own.

A recording with *--exits* gives these figures from every switch, wake-up, exit and entry.
A plain *virt-perf record* reads them from the counters of the scheduler, the
cgroups and KVM, and its samples divide *GUEST* from *HOST*. If there are no samples, the
scheduler's ticks divide them. Steal is counted while the vCPU still waits. Reading KVM's counters needs
root. Where debugfs is closed, as under lockdown, they come from the statistics
descriptors that the VMM holds, if it has any. Counters are kept only
in a profile directory. Time during which perf lost records is left out, as is the
time before a vCPU's thread starts and after it ends; the summary says how much
that is. With perf's *-C*, a vCPU can run unseen, so only counters give this table.

Further tables give the VMs' I/O threads, disks, interfaces and memory, and the host's
devices, as far as the recording has those counters.

The lines after the tables give the VMM's other threads by role, the host's largest
programs, and the cost of profiling: the CPU time of perf, virt-perf and the agent,
the exits for samples, and the steal that they can have caused. What a guest does while virt-perf
deploys its agent counts there too.

# VERDICTS

The summary ends with a verdict on each VM. One line for each says what its time went
to, what it is bound by, and in which areas no fault was found. The next lines say what
could not be examined, and why. The ten costliest findings come last, each with a
command that mends it where there is one. In a profile that a monitor's *--when* led to,
the findings of the seconds in which the rule held come first.

_docs/findings.md_ gives the evidence, the thresholds and the remedy of each kind.

# OPTIONS

*-i*, *--input* _profile_
	This and the next two are as under PROFILES in *virt-perf*(1).

*--vm* _name_
	Only this VM, by name or pid. *host* adds the host's own programs. It can be
	repeated.

*--time* _start_,_end_
	Only this time, as in *perf report*.

*--json*
	Print an array with one object for each VM. A figure that the recording does not have is
	null.

# JSON

*vm*, *machine_pid*, *event*, *window_ns*
	The VM, the event that was counted, and the length of the window.

*samples*, *period*, *time_ns*
	Each holds *total*, *guest_kernel*, *guest_user*, *vcpu_host*, *vhost* and
	*other*.

*vcpu_ns*
	Holds *guest*, *host*, *waiting* and *asleep*, added up over the vCPUs. With
	*unrecorded_ns* they make *window_ns* for each vCPU. *vcpus* lists the same for
	each *tid*.

*vcpu_source*
	*trace*, *counters*, or *switches* for a recording without wake-ups, in which the
	wait after a wake-up counts as sleep.

*steal_percent*, *halt_polling_ns*, *throttled_ns*, *exits*, *agent_ns*
	As above.

*idle_in_guest_ns*
	The part of *asleep* in which the vCPUs kept their CPUs.

*profiling*
	The *exits* that samples caused, and the *waiting_ns* that profiling caused.

*waiting*
	From switch records: *time_ns*, and *behind*, a list of *name* and *time_ns*.
	It includes the wait after a wake-up if those were recorded. The list leaves
	out perf and virt-perf, as *host_programs* does.

*other_threads*, *host_programs*
	Lists of *name* and *time_ns*. *host_programs* is the same for every VM.

*counters*, *host_counters*
	The counters of the VM and of the host, by their names in *virt-perf-counters*(7).

*threads*, *disks*, *interfaces*, *host_devices*, *io_limits*
	Lists of objects, each with its *name* and its counters.

*findings*
	All findings of the VM, the costliest first. Each has *kind*, the *time_ns* that it cost,
	and the whole sentence as *text*, whose parts are *evidence*, *cause* and *advice*.
	*instance* is the disk, interface or thread. *remedy* is a command or null, and
	*remedy_in* says whether that runs on the *host* or in the *guest*. *symptoms* lists
	the findings that were folded into this one.

*verdict*
	*time* is a sentence on what the VM's time went to. *bound_by* is an area or null,
	*examined* lists areas, and *unexamined* lists objects with an *area* and *why*.
	The areas are *cpu*, *disk*, *network*, *memory*, *setup* and *guest*.

*lost_records*
	The number of records that perf lost in the whole recording.
