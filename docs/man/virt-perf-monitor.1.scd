virt-perf-monitor(1)

# NAME

virt-perf-monitor - record all the time, and keep a profile of each incident

# SYNOPSIS

*virt-perf monitor* [_target_]... [*-o* _directory_] [*--when* _rule_]... [_option_]...

*virt-perf monitor* [*-o* _directory_] *--save* _profile_

# EXAMPLES

```
sudo virt-perf monitor --all --when 'steal>20%'
sudo virt-perf monitor --vm db --keep 10m --when 'db:exits>50k'
sudo virt-perf monitor --save now.data
sudo virt-perf monitor --metrics /var/lib/prometheus/node-exporter/virt-perf.prom
```

# DESCRIPTION

*monitor* samples the whole host at a low rate until it is stopped, and keeps the last
minutes in a ring on disk. A rule, SIGUSR2 or *--save* turns those minutes into an
ordinary profile. The profiles of rules and signals lie beside the ring, under the name
_perf-DATE-TIMEZ.data_ with the time in UTC. The summary of a rule's profile
opens its findings with the seconds in which the rule held.

Without a target no guest is touched, and only the host's code has names. The
targets are described in *virt-perf*(1). VMs may start, stop, reboot and migrate
meanwhile, and libvirtd may restart. A chosen guest that cannot be reached is
tried again after 4 seconds, and then ever less often, down to every 15 minutes.
On a *--socket*, a running guest that is silent for six times *--timeout* counts
as rebooted, and gets a new agent if qemu-ga may deploy one.
Where only the kernel has names, an agent is tried again after an hour, and then
at pauses that double up to a day. After a
step of a guest's clock its processes are listed anew, at most once an hour.

An agent serves one program at a time, so a *record*, *capture* or *top* beside a
monitor of the same user asks the monitor. It gets what it would get alone through
the monitor's source. If it wants more than the monitor does, as with *--guest-stacks*
or *--fetch-binaries*, the guest reports its state anew when that run begins, and for
stacks again when it ends. The monitor's profiles have no process names for the
moment that this takes, and never hold the other run's stacks or binaries. A *top*
asks for nothing more of a VM that is not among its targets. Where the monitor has no
agent, the other run gets kernel names only, and its summary says so.

At a Ctrl-Z, *monitor* and *top* disconnect from their guests before they stop, so that other
runs can connect.

A profile that cannot be written is tried again, and the ring keeps that profile's records
meanwhile, as far as *--size* allows. After a SIGUSR2 the next try comes at once.
If perf hangs for twice *--timeout*, the ring is saved and the recording begins
anew.

If the monitor is killed, loses its terminal, or ends because it cannot write,
the ring stays. The next monitor in that directory makes a profile of it, and so
does *--save*. A ring that gives no profile is put aside as _unsaved_ or
_unsaved-N_. Under *nohup*(1) the monitor outlasts its terminal.

The unit _virt-perf-monitor.service_ is off by default. It takes its options from
*OPTIONS* in _/etc/default/virt-perf-monitor_. Without that file it runs with
*--when* 'steal>20%' and no target.

# RULES

A rule is [_vm_*:*]_figure_*>*_number_, or the same with *>=*, *<* or *<=*. It is tested
after each interval. Several rules may be joined by commas, and each stands
alone. The figures are *cpu*, *guest*,
*host*, *steal*, *asleep*, *polling* and *throttled* in percent, and *exits* a second,
as in *virt-perf-top*(1); *asleep* is the rest of the vCPUs' time. Every other number of a VM
in *virt-perf-counters*(7) is a figure too, as in 'disk\_latency\_ns>20ms' and
'disk\_bytes>100M'. A time needs one of the units *ns*, *us*, *ms* and *s*. A rule never
holds for a figure that is unknown. A rule that no figure can meet is refused. Rules
and findings leave out what perf, virt-perf and its agent cause.

The _vm_ is a name, a pid, a UUID, or a pattern such as _web\*_. Without it, the
rule is tested for each VM. Where the targets name their VMs, a rule for a VM
that neither runs nor is among them is refused. With *--all* or without targets,
that VM may still start, so there is a warning. A list of names is refused, and
so are _all_, _any_ and _host_ unless a VM is called that.

# DISK USE

The monitor deletes only what it knows as its own, by name and content. The
oldest profiles go when all take more than *--profiles-size*, and when their disk
has no room for another one and a reserve of up to 64M. A ring that was put
aside counts as a profile. The newest profile and the newest such ring always
stay, and so does a profile that you have renamed or added a file to.

Deleting a profile also deletes the symbols in _~/.debug_ that no other profile uses.

# OPTIONS

A _time_ is a number with *ms*, *s*, *m*, *h*, *d* or *w*, or several, as in 1h30m. A _size_
is a number with *K*, *M*, *G* or *T*. A bare number is in seconds or bytes. A frequency
or a number of exits may be written as 5000, 5,000 or 5k, and with *Hz* or */s*. It
may not be written as 5.000, which people read in two ways.

*-o*, *--output* _directory_
	Where the ring and the profiles lie; _/var/lib/virt-perf_ by default.

*--keep* _time_
	The time that a profile covers; 2 minutes by default, and a day at most. It must
	hold *--after* and two intervals.

*--size* _size_
	The most that the ring may take; 1G by default, and never more than a quarter
	of its disk. The guests' reports are checked against it twice a second.
	If the ring holds less than *--keep*, its oldest part is dropped and a warning says so. Once
	the guests' reports fill half of it, the guest with the largest reports is left unnamed
	for 15 minutes instead. Allow 10M for each chosen VM.

*--when* _rule_
	Write a profile when the rule holds. May be repeated.

*--after* _time_
	How much of a profile lies after its trigger; 10 seconds by default, or a quarter
	of a shorter *--keep*. It is cut to a third of the ring's time once *--size*
	holds less than *--keep*.

*--hold-off* _time_
	After a rule has held for a VM, no rule is tested for that VM for this long; 10
	minutes by default. VMs whose rules hold while a profile is due share it.
	SIGUSR2 and *--save* work at any time.

*--profiles-size* _size_
	The most that the profiles may take; 4G by default.

*--save* _profile_
	Only write what the monitor in that directory keeps, or has left there.

*--metrics* _file_
	Write Prometheus metrics after each interval. The file is replaced atomically,
	and removed when the monitor ends. A file that holds anything else is refused.

*--pprof-dir* _directory_
	Write a pprof file for each interval, as _cpu-DATE-TIME.MSZ.pb.gz_, with the labels
	of *virt-perf-export*(1) and the interval's real time. The last 1,000 are kept.
	A file waits for the names of a slow guest, but for no more than 7 seconds.

*--interval* _time_
	How often rules are tested and metrics written; 5 seconds by default.

*-F*, *--freq* _hz_
	Samples a second on each CPU; 19 by default.

*-C*, *--cpu* _list_
	Sample these CPUs, as in perf. By default, isolated CPUs are left out; see
	*virt-perf-record*(1).

*-e*, *--event* _event_, *-g*, *--call-graph*, *--kernel-only*
	As in *virt-perf-top*(1).

# METRICS

These have the label *vm*, and disappear when their VM ends. An unknown figure is left
out. Example alert rules are in _/usr/share/virt-perf/alerts.yml_.
*virt-perf-counters*(7) lists the metrics of disks, interfaces, memory, threads and settings.

*virt_perf_vcpu_seconds_total*
	The vCPUs' time in each *state*: *guest*, *host*, *steal* and *asleep*.

*virt_perf_vcpu_halt_polling_seconds_total*, *virt_perf_vcpu_throttled_seconds_total*
	The part of *host* that is halt polling, and that of *steal* that a quota caused.

*virt_perf_vmm_cpu_seconds_total*
	The CPU time of the VM's other threads, as the scheduler counts it.

*virt_perf_exits_total*, *virt_perf_vcpus*
	The number of its exits, without those that samples cause, and of its vCPUs.

*virt_perf_finding*
	1 for each *kind* of finding in the last interval, such as *neighbour*,
	*spinning* or *interrupts*.

*virt_perf_examined*, *virt_perf_bound*
	1 for each *area* in which findings were looked for, and for the one that the VM
	works flat out: *cpu*, *disk*, *network*, *memory* or *setup*.

*virt_perf_neighbour_info*
	With the finding *neighbour*, names that VM in the label *neighbour*, if one
	explains most of the wait. All of the host's own programs are *host*.

*virt_perf_guest_named*
	Whether the code of a chosen VM has names.

*virt_perf_guest_info*
	The label *kernel* is the release that the guest first gave. That is the only
	text that a guest chooses, so no guest can multiply the series.

These are of the monitor itself:

*virt_perf_profiles_total*, *virt_perf_lost_records_total*
	The profiles that triggers have led to, and the records that perf has lost.

*virt_perf_ring_size_bytes*, *virt_perf_ring_kept_seconds*
	What the ring takes, and how much time it covers.

*virt_perf_last_interval_timestamp_seconds*
	When the last interval ended.

# SEE ALSO

*virt-perf-summary*(1), *virt-perf-top*(1), *virt-perf-counters*(7)
