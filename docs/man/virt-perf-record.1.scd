virt-perf-record(1)

# NAME

virt-perf-record - profile a host and its VMs, with guest code named

# SYNOPSIS

*virt-perf record* [_vm_ | _target_]... [_option_]... [_perf option_]... [-- _command_]

# EXAMPLES

```
sudo virt-perf record --all -- sleep 10
sudo virt-perf record db --duration 30s -F 99Hz -o db.data
sudo virt-perf record --vm web --guest-stacks --exits -F 999 -g -- sleep 10
```

# DESCRIPTION

*record* connects to the guests, runs *perf record*, and writes the profile. While perf runs, it
fetches the symbols of the programs that samples hit. The recording ends with the
command, after *--duration*, or at Ctrl-C. The targets are described in
*virt-perf*(1).

A word that is no command chooses the running VM of that name. The command may
come without *--*, unless a VM has its name too, or one of its arguments is also
an option of *record*.

Options that are not listed here go to *perf record*. Unless they say otherwise,
perf gets *-a*, *-F 999*, *-k CLOCK_MONOTONIC_RAW* and the event *cycles:HG*, or
*cpu-clock:HG* without a PMU. On arm64 perf gets *cycles:G,cycles:H*, since one
event would count the host's work for a vCPU as the guest's. *-F* and *-c* take
units, as in *99Hz* or *100k*. Every event but a tracepoint, a breakpoint or a
hardware trace gets *HG*, unless it has *H*, *G* or *p* among its modifiers. *-v*
shows the whole command. perf checks the options before any guest is touched.

Where KVM gives the PMU to its guests (*enable_mediated_pmu*), the default is
*cpu-clock:HG*, and hardware events get *H*, since they cannot sample guests.

Until the profile is written, the raw recording and the capture lie in
_out_.raw-XXXXXX. If anything fails, or a chosen VM has samples and no names,
those files stay there, and the message gives the command that finishes the job.
If perf or the command fails after samples were
taken, the profile is written and the exit status is 1.

# ISOLATED CPUS

*record*, *top* and *monitor* do not sample the CPUs that *isolcpus*, *nohz_full*
or a cpuset partition isolates, even with *-a*. A VM that runs only there has its
counters and no samples. *-C* _list_ samples the CPUs that it lists, and *-p*
follows a process to any CPU. perf still interrupts every CPU briefly when it
starts and ends.

While any event samples at a frequency, the kernel keeps the tick running on all
*nohz_full* CPUs. On such a host, *-F* therefore becomes a fixed period. Clocks
keep their rate, and hardware events get the period at which the cycles of a busy
CPU would give that rate. Tracepoints and other software events are recorded each
time. *-c* sets another period. An event with the term *freq=* keeps its
frequency, and so turns the tick on.

# OPTIONS

*-o*, *--output* _out_
	The profile; _perf.data_ by default. What was there becomes _out_.old.

*--duration* _time_
	End the recording after this time, such as 30s or 1h30m. A command that still
	runs then gets SIGTERM.

*--kernel-only*
	Do not follow the guests' processes.

*--guest-stacks*
	Let each guest sample its own call stacks, 199 times a second on each busy
	vCPU. They become the event *guest-stacks*. Programs need no frame pointers,
	except in a JIT's code. A frame *[cut]* stands for callers that are missing.

*--stack-rate* _hz_
	Sample stacks this often instead, from 1 to 10000. It implies
	*--guest-stacks*. A guest samples less often while that takes over 5% of a
	vCPU, and each of its stacks then has a larger period.

*--exits*
	Also record VM exits, context switches and wake-ups, for *virt-perf-exits*(1)
	and for exact times in *virt-perf-summary*(1). *-F* and *-c* then become terms
	of the other events, so that every exit is recorded.

	If some VMs are chosen, only their exits are traced, including those of vCPUs
	that are plugged in meanwhile. Switches and wake-ups are recorded for all
	threads, and the exits of the other VMs come from KVM's counters.

	Unless *-m* is given, each CPU's ring has up to 16 MB. Together the rings take
	at most 512 MB, a sixteenth of the available memory, and what the user may lock.

*--fetch-binaries*
	Fetch whole programs, and the kernel and module functions that were hit, so
	that *perf annotate* works. Kernel text needs a profile directory, and either
	an agent that may read /proc/kcore or *--read-memory*. BPF programs, and modules
	that were loaded or unloaded meanwhile, cannot be annotated. With *--kernel-only*, only kernel text is fetched.

*--debug-dir* _dir_
	Name stripped programs from the debug files here; see *virt-perf-inject*(1).

*--strict*
	Exit with status 1 if a chosen VM has samples and no names. The profile is
	still written.

*--single-file*
	Write one file instead of a directory; see *virt-perf-inject*(1).
