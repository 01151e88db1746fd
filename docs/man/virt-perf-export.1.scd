virt-perf-export(1)

# NAME

virt-perf-export - write a profile's stacks for other tools

# SYNOPSIS

*virt-perf export* *--format* folded|pprof [*-i* _profile_] [*-o* _file_] [*-e* _event_]

# EXAMPLES

```
sudo virt-perf export --format folded -o stacks.txt
sudo virt-perf export --format pprof -o profile.pb.gz
```

# DESCRIPTION

Every sample of the event counts once. *perf script* resolves the names.

# OPTIONS

*--format* folded
	One line for each stack: _vm_;_process_;_frame_;... _samples_. The host is
	the VM *host*. A semicolon in a name becomes a colon.

*--format* pprof
	A gzipped profile with the labels *vm* and *process*.

*-i*, *--input* _profile_
	_perf.data_ by default.

*-o*, *--output* _file_
	Standard output by default.

*-e*, *--event* _event_
	By default the first that samples the CPU. Modifiers may be left out.
