virt-perf-export(1)

# NAME

virt-perf-export - write a profile's stacks for other tools

# SYNOPSIS

*virt-perf export* *--format* folded|pprof [*-i* _profile_] [*-o* _file_] [*-e* _event_] [*--weight* samples|period]

# EXAMPLES

```
sudo virt-perf export --format folded -o stacks.txt
sudo virt-perf export --format pprof -o profile.pb.gz
```

# DESCRIPTION

Every sample of the event counts once. *perf script* resolves the names.
Where the event's periods vary, as a PMU's do, a stack weighs the sum of its
periods, as in *perf report*. Where they are equal, it weighs its samples.

# OPTIONS

*--format* folded
	One line for each stack: _vm_;_process_;_frame_;... _weight_. The host is
	the VM *host*. A VM of that name, or of another VM's, is _vm_ *(pid* _pid_*)*.
	A semicolon in a name becomes a colon.

*--format* pprof
	A gzipped profile with the labels *vm* and *process*. Its sample types are
	*samples* and, where periods vary or are asked for, *period*.

*-i*, *--input* _profile_
	_perf.data_ by default.

*-o*, *--output* _file_
	Standard output by default.

*-e*, *--event* _event_
	By default the first that samples the CPU. Modifiers may be left out.
	On a hybrid CPU, *cycles* is all cores together and *cpu_atom/cycles/* one
	kind. The second event of one name is _name_*#2*.

*--weight* samples|period
	Weigh stacks by this, whether periods vary or not.
