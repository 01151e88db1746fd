virt-perf-capture(1)

# NAME

virt-perf-capture - save what guests report, to inject it later

# SYNOPSIS

*virt-perf capture* [_target_]... [_option_]... *-o* _file_

# EXAMPLES

```
sudo virt-perf capture --all --duration 0 -o kernels.capture
sudo virt-perf capture --vm web --duration 15 -o web.capture
```

# DESCRIPTION

Run *capture* beside your own *perf record -k CLOCK_MONOTONIC_RAW*, from the moment
that it prints "capturing". It fetches the symbols of each program soon after
the program has run, the busiest first, so a guest that resets keeps the names of what
ran before. It fails if no guest gave symbols. The targets are described in
*virt-perf*(1).

# OPTIONS

*-o*, *--output* _file_
	The capture. What was there becomes _file_.old.

*--duration* _time_
	How long to follow the guests, such as 30, 90s or 1h30m. 0 takes one
	snapshot of their kernels.
	Without it, the capture ends at Ctrl-C.

*--kernel-only*, *--guest-stacks*, *--stack-rate* _hz_, *--fetch-binaries*
	As in *virt-perf-record*(1). A capture sees no samples, so *--fetch-binaries*
	fetches all text of the kernel and its modules.
