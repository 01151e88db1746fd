virt-perf-flame(1)

# NAME

virt-perf-flame - write a flame graph as one HTML page

# SYNOPSIS

*virt-perf flame* [*-i* _profile_] [*-o* _file_] [*-e* _event_] [*--weight* samples|period]

# EXAMPLES

```
sudo virt-perf flame -o flame.html
```

# DESCRIPTION

Shows the host and each VM side by side, then processes, then stacks. The host's
work for a VM is under that VM, marked [host]. Click to zoom, and press Escape
to zoom out. The page needs no network. Like a profile, only its owner can read
it.

# OPTIONS

*-i*, *--input* _profile_
	_perf.data_ by default.

*-o*, *--output* _file_
	_flame.html_ by default.

*-e*, *--event* _event_
	The event that the page opens on. It holds all of them, named as in
	*virt-perf-export*(1).

*--weight* samples|period
	What a box's width stands for. By default it is the period where periods vary,
	as in *perf report*.
