virt-perf-top(1)

# NAME

virt-perf-top - watch the VMs live, down to their hottest functions

# SYNOPSIS

*virt-perf top* [_target_]... [_option_]...

# EXAMPLES

```
sudo virt-perf top
sudo virt-perf top --all --sort steal
sudo virt-perf top --interval 10 --count 6 --json
```

# DESCRIPTION

*top* shows a line for each VM, and the findings below those lines. The figures and the
findings are those of *virt-perf-summary*(1), for the last interval. They come
from the kernel's counters and from sampling the whole host at a low rate, which
takes root.

Without a target no guest is touched, and only the host's code has names. The
targets are described in *virt-perf*(1). A VM that a *virt-perf monitor* follows
has names either way.

Without a terminal it prints a table for each interval. With *NO_COLOR* set it
uses no colours. At a Ctrl-Z it disconnects from its guests before it stops, so that a monitor
can connect. Times, counts and frequencies are written as in
*virt-perf-monitor*(1).

# COLUMNS

A dash stands for a figure that is unknown, and the key *d* on the VM's page says why. A screen that is
too narrow leaves out the columns of which nothing is known, and then *POLLING*,
*THROTTLED*, *HOST* and *GUEST*.

*CPU*
	What all of the VM's threads use, in percent of one CPU.

*GUEST*, *HOST*, *STEAL*
	The parts of its vCPUs' time in which they run guest code, run on the host, and
	wait for a CPU. The rest is sleep.

*BEHIND*
	What explains most of their steal: a VM, a program of the host, *(itself)*,
	*(several)* others, a *(quota)*, or the *(profiler)*.

*POLLING*, *THROTTLED*
	The parts of the vCPUs' time in which KVM polls for a wake-up, and a CPU quota stops
	them. They also count under *HOST* and *STEAL*.

*EXITS/S*
	How often a second they leave the guest, other than for a sample.

The columns for disks, the network and memory
	These come next, added up over the VM's devices. The key *h* explains each.

*NAMES*
	What has names in the guest: *all*, only its *kernel*, or *none*. The column says *coming* while
	the names are being fetched, and shows a dash for a VM that was not chosen.

# KEYS

*Up*, *Down*, *PgUp*, *PgDn*, *Home*, *End*
	Choose a VM, or scroll its lists.

*Enter*, *Esc*
	Open the VM, and go back. It shows the VM's verdict, its disks and interfaces if
	there is room, its vCPUs and processes, and its hottest functions in the guest and on the host. Processes and functions
	are those of the last interval for which the guest has reported what ran. *[g]* marks
	the guest's kernel and *[u]* its programs, *[k]* the host's kernel and *[.]* its
	programs.

*d*
	In a VM, show all its disks, interfaces, I/O threads and memory, and why some
	areas were not examined, in place of the functions. Another *d* goes back.

*Left*, *Right*, *r*
	Sort by another column, or in reverse.

*/*
	Show only the VMs whose names hold some text. *Esc* shows all again.

*p*
	Pause the screen. The recording goes on.

*s*
	Save the last minute as a profile in the current directory, under the name
	_perf-DATE-TIMEZ.data_. Until then that minute lies under *TMPDIR*.

*h*, *q*
	Show the help, and quit.

# OPTIONS

*--interval* _seconds_
	The time that the figures cover, from 0.1 to 300; 2 by default. The first screen comes sooner.

*-n*, *--count* _n_
	End after that many intervals.

*--json*
	Print one line for each interval, which holds an array of the rows of
	*virt-perf summary --json*. Their *agent_ns* is null.

*--sort* _column_
	One of *vm*, *cpu*, *guest*, *host*, *steal*, *polling*, *throttled* and *exits*,
	or any other figure of *virt-perf-counters*(7), which then gets a column; *cpu* by default.

*-F*, *--freq* _hz_
	Samples a second on each CPU; 49 by default.

*-e*, *--event* _event_
	The event that samples the CPU, as in *virt-perf-record*(1).

*-C*, *--cpu* _list_
	Sample only these CPUs. Without it, isolated and *nohz_full* CPUs are left alone,
	and a VM that runs there has its figures but no samples.

*-g*, *--call-graph*
	Sample the host's call stacks too, for the profiles that are saved.

*--kernel-only*
	Do not follow the guests' processes.

# SEE ALSO

*virt-perf-monitor*(1), *virt-perf-counters*(7)
