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
count as one. For a hardware event, the CPU time of all samples is their number
divided by their frequency, and it is shared out by period. With switch records,
*WAITED* is how long the vCPUs waited for a CPU, and *BEHIND* is who had it. That
is unknown with perf's *-p*.

arm64 reports all that happens inside *KVM_RUN* as the guest's, so there the
host's work on exits counts as guest time, and the summary says so. With
*-e cycles:G,cycles:H* the two counters divide it, and give shares but no times.
The samples of *cycles:H* then bear the guest code for which the host worked.
*diff* compares only the guests' half.

The second table accounts for all of the vCPUs' time.

*GUEST*, *HOST*
	On a CPU, in the guest or outside it.

*STEAL*
	Waiting for a CPU, after a preemption or a wake-up.

*ASLEEP*
	Halted, or blocked in the host.

*HALT-POLLING*
	The part of *HOST* in which KVM polled for the end of a halt.

*THROTTLED*
	The part of *STEAL* that a cgroup's CPU quota explains. A quota that several
	VMs share counts for each of them.

A recording with *--exits* gives these from every switch, wake-up, exit and entry.
A plain *virt-perf record* reads them from the counters of the scheduler, the
cgroups and KVM, and its samples divide *GUEST* from *HOST*. KVM's counters are
in debugfs, which takes root and is closed under lockdown. Counters are kept only
in a profile directory. Time during which perf lost records is left out, as is the
time before a vCPU's thread starts and after it ends; the summary says how much
that is. With perf's *-C*, a vCPU can run unseen, so only counters give this table.

The lines after the tables give the VMM's other threads by role, the time that
virt-perf's own agent ran in the guest, and the host's largest programs.

# FINDINGS

The summary ends with up to three findings, the costliest first. A loss stands
out if it is at least 5% of one CPU, and as much as its rule says. In a profile
that a monitor's *--when* led to, those of the seconds in which that held come first.

*neighbour*, *crowded*, *throttling*
	The vCPUs wait for 15% of the time that they want to run: behind others, behind
	the VM's own threads, or for a quota.

*halt_polling*
	Polling takes 30% of the vCPUs' time on a CPU, and 10% of one CPU.

*timer_storm*, *ipi_storm*
	Such exits take 10% of the running time, and come more than 1,200 times in each
	second of it, which no tick does.

*emulated_device*, *memory_faults*
	Exits for ports and MMIO, or for RAM, take 15% of the running time. With or
	without *--exits*, 50 major faults or 256 KiB from swap a second also give
	*memory_faults*, whatever they cost.

*exits*
	Without *--exits*: the host takes 15% of the running time, at the rate of a
	storm. If most of those exits are for devices, it is *emulated_device*.

# OPTIONS

*-i*, *--input* _profile_
	_perf.data_ by default.

*--vm* _name_
	Only this VM, by name or pid. *host* adds the host's own programs. It can be
	repeated.

*--time* _start_,_end_
	Only this time, as in *perf report*.

*--json*
	Print an array with one object for each VM. What the recording cannot tell is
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
	wait after one counts as sleep.

*steal_percent*, *halt_polling_ns*, *throttled_ns*, *exits*, *agent_ns*
	As above.

*waiting*
	From switch records: *time_ns*, and *behind*, a list of *name* and *time_ns*.
	It includes the wait after a wake-up if those were recorded.

*other_threads*, *host_programs*
	Lists of *name* and *time_ns*. The second is the same for every VM.

*findings*
	All of the VM's, each with *kind*, *text*, and the *time_ns* that it cost.

*lost_records*
	The whole recording's.
