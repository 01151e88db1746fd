virt-perf-exits(1)

# NAME

virt-perf-exits - rank VM exits by their cost and cause

# SYNOPSIS

*virt-perf exits* [*-i* _profile_] [*--vm* _name_]... [*--time* _start_,_end_] [*--top* _n_] [*--json*]

# EXAMPLES

```
sudo virt-perf record --all --exits -- sleep 10
sudo virt-perf exits
```

# DESCRIPTION

*exits* shows the totals by reason, by guest process and by cause, and then one row for
each VM, reason, process and guest function. Halts are listed apart, since their
time is idleness. On arm64 the *WFE* of a guest that spins is no halt. Exits are
ranked by *HANDLING*. A VM's rows after its costliest 6,000 are added up without
their functions, and those after 12,000 without their processes.

*HANDLING*
	The time that the vCPU thread had a CPU, from *kvm_exit* to the next *kvm_entry*.
	The switch out of the guest and back lies outside that, so it is a lower bound.

*WAITING*
	The time that the thread waited for a CPU in between. A neighbour causes that steal, and not
	the code that made the exit. With perf's *-C* it is unknown, and an exit during
	which the thread left its CPU has no time.

*TOTAL*, *MEAN*, *P99*
	All of the time from exit to entry. The 99th percentile is at most 2% too high.

*TO-VMM*
	How many exits KVM passed on to the VMM.

*CAUSE*
	The MSR, port, MMIO address, system register or hypercall, with its name if it
	has a fixed one; or *RAM* for a fault in the guest's memory. A PCI device lies
	where the guest puts it, and the function in its rows names its driver.

Each sample of a guest causes an exit, for a timer's interrupt or the PMU's NMI.
Those rows are marked with a star, and can include a few NMIs of other sources.
An exit during which perf lost records is counted but gets no time, and a warning
says so.

The table is made when a recording with *kvm:kvm_exit* and *kvm:kvm_entry* is
injected into a directory. Without *--switch-events*, exits can only be ranked by *TOTAL*.
*virt-perf record --exits* also takes *sched:sched_wakeup*, and those of
*kvm_msr*, *kvm_mmio*, *kvm_fast_mmio*, *kvm_hypercall*, *kvm_sys_access*, *kvm_wfx_arm64* and
*kvm_userspace_exit* that the kernel has.

A warning names the VMs whose exits were not traced. If *--vm* chooses such a VM and
none that has exits, the command fails.

# OPTIONS

*-i*, *--input* _profile_
	As under PROFILES in *virt-perf*(1). The exits of a single file or a pipe are
	counted without their functions and processes.

*--vm* _name_
	Only this VM, as under PROFILES in *virt-perf*(1). It can be repeated.

*--time* _start_,_end_
	Only the exits that begin in this time, as in *perf report*.

*--top* _n_
	How many rows to show, and half as many totals; 20 by default, and 0 for all.

*--json*
	Print every row. A figure that the recording does not have is null.

# JSON

*vm*, *machine_pid*, *reason*, *halt*, *process*, *function*, *mode*
	What the row stands for. *profiler* is true for the starred rows.

*count*, *timed*, *in_gaps*
	All exits; those whose entry was recorded too; and those that have no time because
	records were lost. *lost_records* counts for the whole recording.

*time_ns*, *handling_ns*, *waiting_ns*, *asleep_ns*, *mean_ns*, *p99_ns*, *to_vmm*
	These cover the timed exits. *time_ns* is the sum of the next three.

*causes*
	A list with *cause*, *category*, *count*, *to_vmm* and the four sums. A category
	is *timer*, *ipi*, *device*, *ram*, *spin*, *cpuid* or *interrupt*. After 32
	causes, a row's further causes are null.
