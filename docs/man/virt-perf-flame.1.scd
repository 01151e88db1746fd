virt-perf-flame(1)

# NAME

virt-perf-flame - write a profile as one HTML page, with a flame graph

# SYNOPSIS

*virt-perf flame* [*-i* _profile_] [*--vm* _name_]... [*--time* _start_,_end_] [*-o* _file_] [*-e* _event_] [*--weight* samples|period] [*--joined*]

# EXAMPLES

```
sudo virt-perf flame -o flame.html
```

# DESCRIPTION

The page opens with the findings, the summary and the exits, and a timeline of
each vCPU's states. Drag over the timeline to limit the flame graph to that time.
For a profile with very many different stacks, the ranges are coarser or cannot
be chosen; use *--time* there.

The flame graph shows the host and each VM side by side, then processes, then
stacks. The host's work for a VM is under that VM, marked [host]. Click to zoom,
and press Escape to zoom out. *Inverted* puts the functions that ran first and
their callers below. The host's idle task is hidden until its box is ticked. The
names are found as in *virt-perf-export*(1).

The page needs no network. Like a profile, only its owner can read it.

# OPTIONS

*-i*, *--input* _profile_, *--vm* _name_, *--time* _start_,_end_
	The profile and the part of it to use, as PROFILES in *virt-perf*(1) describes.

*-o*, *--output* _file_
	_flame.html_ by default, unless a file of that name is not virt-perf's.

*-e*, *--event* _event_
	The event that the page opens on. The page holds all events, named as in
	*virt-perf-export*(1).

*--joined*
	Put the host's work under the guest code that it is for, as in
	*virt-perf-export*(1).

*--weight* samples|period
	What a box's width stands for. By default it is the period where periods vary,
	as in *perf report*.
