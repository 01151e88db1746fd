virt-perf-export(1)

# NAME

virt-perf-export - write a profile's stacks for other tools

# SYNOPSIS

*virt-perf export* *--format* folded|pprof [*-i* _profile_] [*--vm* _name_]... [*--time* _start_,_end_] [*-o* _file_] [*-e* _event_] [*--weight* samples|period] [*--joined*]

# EXAMPLES

```
sudo virt-perf export --format folded -o stacks.txt
sudo virt-perf export --format pprof -o profile.pb.gz
```

# DESCRIPTION

Every sample of the event counts once.
Where the event's periods vary, as a PMU's do, a stack weighs the sum of its
periods, as in *perf report*. Where the periods are equal, a stack weighs the number of its samples.

The names are those that stock perf shows. They come from the profile, from
perf's build-id cache, and from those files of this machine that are provably
the recording's. Code without a name is called after its file. perf itself is
run only to unwind DWARF and LBR call graphs, and to decode processor traces.

# OPTIONS

*--format* folded
	One line for each stack: _vm_;_process_;_frame_;... _weight_. The host is
	the VM *host*. A VM of that name, and each process of a name that several
	have, is _vm_ *(pid* _pid_*)*.
	A semicolon in a name becomes a colon.

*--format* pprof
	A gzipped profile with the labels *vm* and *process*. Its sample types are
	*samples* and, where periods vary or are asked for, *period*. It has the
	start and the length of the selected time, and the event's mean period.
	A recording that perf made without *-k* does not know its time of day, and is
	taken to have ended when its file was last written.

*-i*, *--input* _profile_, *--vm* _name_, *--time* _start_,_end_
	The profile and the part of it to use, as PROFILES in *virt-perf*(1) describes.

*-o*, *--output* _file_
	Standard output by default.

*-e*, *--event* _event_
	By default, the first event that samples the CPU. Modifiers may be left out.
	On a hybrid CPU, *cycles* is all cores together and *cpu_atom/cycles/* one
	kind. The second event of one name is _name_*#2*.

*--joined*
	Put the host's work on a vCPU thread under the guest process that was current,
	as in _vm_;_process_;*[host]*;... With exits, it goes under the function that
	made the exit, as in _vm_;_process_;_function_;*[exit* _reason_*]*;... The frames
	from the VMM down to KVM's loop are left out, and a run of unnamed frames in one
	file becomes one. Each sample still counts once. This option needs a profile directory.

*--weight* samples|period
	Weigh stacks by this, whether periods vary or not.
