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
CPU, and *BEHIND* is who had it. That is unknown with perf's *-p* and *-C*.

A clock's samples are times. Cycles are not, since they stop while a CPU idles and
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
	*cpu-pm=on* or haltpoll, counts here too, though it keeps its CPU. It takes
	the names of its kernel to tell that, or for *cpu-pm=on* a PMU.

*HALT-POLLING*
	The part of *HOST* in which KVM polled for the end of a halt.

*THROTTLED*
	The part of *STEAL* that a cgroup's CPU quota explains. A quota that several
	VMs share counts for each of them.

*EXITS/S*
	Without the exits that samples cause: one for each of the host's samples of the
	guest, and two for each of the guest's own.

A recording with *--exits* gives these from every switch, wake-up, exit and entry.
A plain *virt-perf record* reads them from the counters of the scheduler, the
cgroups and KVM, and its samples divide *GUEST* from *HOST*, or without any the
scheduler's ticks do. A wait counts while it lasts. KVM's counters are
in debugfs, which takes root and is closed under lockdown. Counters are kept only
in a profile directory. Time during which perf lost records is left out, as is the
time before a vCPU's thread starts and after it ends; the summary says how much
that is. With perf's *-C*, a vCPU can run unseen, so only counters give this table.

The lines after the tables give the VMM's other threads by role, the host's largest
programs, and the cost of profiling: the CPU time of perf, virt-perf and the agent,
the exits for samples, and the steal that they can have caused. What a guest does while virt-perf
deploys its agent counts there too.

# FINDINGS

The summary ends with up to three findings, the costliest first. They cover CPU time
only, and leave out the cost of profiling. A loss stands out if it is at least 10% of
one CPU, and as much as its rule says. In a profile that a monitor's *--when* led to,
those of the seconds in which that held come first.

*neighbour*, *crowded*, *throttling*
	The vCPUs wait for 15% of the time that they want to run, and one of them for
	10% of all its time: behind others, behind the VM's own threads, or for a quota.
	A culprit is named if it explains half of the wait, on the CPUs where that
	happened. Where only several do together, the largest is named from 20% on.
	Without switch records this is estimated from samples, and nobody is
	charged with more than they ran there. A wait that stays unexplained gives a
	finding without a culprit from 40% of a vCPU's time on. The remedy depends on whether the culprit
	is a vCPU, another thread of a VMM, a program or a thread of the kernel. Processes
	of one name count as one program, and the remedy gives the pid of the busiest.

*halt_polling*
	Polling takes 30% of the vCPUs' time on a CPU.

*timer_storm*, *ipi_storm*, *spinning*, *interrupts*
	Exits for the timer, for IPIs, for PAUSE or WFE, or for interrupts take 10% of
	the running time, and come more than 1,200 times a second for each busy vCPU,
	which no tick does. For interrupts that is 2,400.

*emulated_device*, *memory_faults*
	Exits for ports and MMIO, or for RAM, take 15% of the running time. With or
	without *--exits*, 50 major faults or 256 KiB from swap a second also give
	*memory_faults*, whatever they cost. More memory is advised only then.

*exits*
	Exits for CPUID, as for a timer; or all others take 15% of the running time at
	4,500 a second. Without *--exits* this goes by the host's time and by the exits
	that no halt brings. If most are for devices, it is *emulated_device*. The same
	goes for a trace that has only a part of the exits, and gives no finding.

No recording sees all that an exit costs. So 50,000 exits a second for each busy
vCPU give their finding whatever time they show, and each is taken to cost 2 us.
That also holds in a recording that has exits but no switch records or counters.

# OPTIONS

*-i*, *--input* _profile_
	This and the next two are as under PROFILES in *virt-perf*(1).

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

*idle_in_guest_ns*
	The part of *asleep* in which the vCPUs kept their CPUs.

*profiling*
	The *exits* that samples caused, and the *waiting_ns* that profiling did.

*waiting*
	From switch records: *time_ns*, and *behind*, a list of *name* and *time_ns*.
	It includes the wait after a wake-up if those were recorded. The list leaves
	out perf and virt-perf, as *host_programs* does.

*other_threads*, *host_programs*
	Lists of *name* and *time_ns*. The second is the same for every VM.

*findings*
	All of the VM's, each with *kind*, *text*, and the *time_ns* that it cost.

*lost_records*
	The whole recording's.
