virt-perf(1)

# NAME

virt-perf - make perf name the code that runs inside KVM guests

# SYNOPSIS

*virt-perf* _command_ [_option_]...

*virt-perf* *--version*

# EXAMPLES

```
sudo virt-perf record --all -- sleep 10
sudo perf report
```

# DESCRIPTION

virt-perf fetches the symbols and tasks of Linux guests, and adds them to a
recording of their host. Stock perf 6.0 or later then shows guest code by name,
with the VM in the command column, as in _web/nginx_. Where the right name is
not known, a sample stays unnamed, and the summary says why.

The commands are *record*, *top*, *monitor*, *capture*, *inject*, *show*, *list*,
*doctor*, *summary*, *exits*, *flame*, *export* and *diff*. Each has a page, such as
*virt-perf-record*(1).

# TARGETS

These options choose guests for *record*, *top*, *monitor*, *capture*, *inject*, *list* and
*doctor*. Without a target, *top* and *monitor* ask no guest, and the other commands ask
only the agents that already run under libvirt. A guest is changed, or sent qemu-ga
commands, only if *--all*, *--vm*, *--process* or *--qga* names it. A missing socket or a VM that is shut off gives a warning, unless no other VM
is chosen.

A word that is the name of a running VM chooses that VM, as in *virt-perf top db*.
Its UUID does too, and so does each spelling under PROFILES but for a bare pid.

*--all*
	Every VM that runs on this host: libvirt's, and each other process that
	uses KVM. It needs no libvirt. With *--connect*, only that daemon's VMs.

*--vm* _name_
	A libvirt VM, by name, UUID, id or such a spelling. *top* and *monitor* keep
	the VM across a restart, which changes its id. May be repeated.

*--connect* _uri_
	The libvirt daemon, as for *virsh*(1).

*--process* _pid_
	A VM, by the pid of its VMM or the tid of one of its threads. It need not
	use KVM. virt-perf finds the VM's libvirt, also in a pod, or else the sockets on QEMU's
	command line, as it does with *--all*. May be repeated.

*--socket* _path_[,_pid_]
	The socket of a VM's agent channel. The pid is that of the VM's process,
	by default the one that listens on the socket. May be repeated.

*--qga* _path_[,_pid_]
	The socket of a VM's qemu-ga. Alone it gives kernel names. With *--socket*
	for the same VM, the agent is deployed through it. May be repeated.

*--vsock* _address_[:_port_][,_pid_]
	An agent that listens on vsock, by default on port 910. The address is the
	guest's CID, which takes root, or the unix socket that Firecracker or Cloud
	Hypervisor has for vsock. The pid is by default that of the QEMU with that
	CID, or of the process that listens on the socket. May be repeated.

*--no-deploy*
	Put no channel or agent into any guest.

*--read-memory*
	Read a chosen guest's kernel, modules and BPF programs out of its RAM. That
	needs nothing inside the guest, neither changes nor pauses it, and works
	while it is paused, hung or panicked. An agent is still preferred, since it
	also names processes. RAM is used where there is no agent, and while one is
	awaited: the recording then starts after a second at most. This needs a Linux
	guest on x86-64, or on arm64 with Linux 5.4, 4 KiB pages and one node of RAM,
	and the right to read the VMM's memory.

*--dry-run*
	Only say what would be done to each guest, and what would be left behind.

*--timeout* _time_
	How long an idle guest may take to answer; 10s by default. A guest whose vCPUs
	are busy gets longer. Every other wait is a multiple of it.

# PROFILES

These options choose the input of *summary*, *exits*, *flame*, *export* and *diff*.

*-i*, *--input* _profile_
	A directory, a file, or - for a pipe, which is first stored in *TMPDIR*. The
	default is _perf.data_, and _profile_*/data* stands for the whole directory.
	A directory is refused if one of its files is cut short or is from another
	profile. If a file is missing, what it holds stays unknown.

*--vm* _name_
	Only this VM, with the host's work for it; *host* is the rest of the host.
	A name or a libvirt UUID chooses every process of the VM, as after a restart.
	A pid, _name_ *(pid* _pid_*)* or _name_*-*_pid_ chooses one of them. A name
	may be spelled as in perf's command column, where a slash is an underscore.
	A word that is one VM's name never chooses another VM. May be repeated.

*--time* _start_,_end_
	Only this time, in the seconds that *perf script* prints. Either end may be
	left out, and spaces separate several ranges. _58, 60_, _58-60_ and _58..60_
	are all _58,60_. Percentages are of the time from the first sample to the
	last, as in _20%,50%_, _0%-25%,75%-100%_, or _10%/2_ for the second tenth.

# OPTIONS

Long options take their value as the next word or after *=*.

*-v*, *--verbose*
	Print more detail.

*-q*, *--quiet*
	Print only errors.

*-h*, *--help*
	List a command's options.

# ENVIRONMENT

*PERF*
	The perf to run, instead of the one in PATH.

*VIRT_PERF_AGENT*
	The agent to deploy, instead of the installed one. A guest of another
	architecture than the host's gets the _virt-perf-agent-ARCH_ beside it, where
	_ARCH_ is as *uname -m* gives it there. If there is no such file, that guest gets this agent too.

*LIBVIRT_DEFAULT_URI*, *VIRSH_DEFAULT_CONNECT_URI*
	The default for *--connect*.

*DEBUGINFOD_URLS*
	Servers to ask, from the host, for the symbols of stripped guest programs;
	see *virt-perf-inject*(1).

*TMPDIR*
	Where scratch files go; _/var/tmp_ by default.

# EXIT STATUS

0 for success, 2 for wrong usage, and 1 for any other failure. A VM that cannot
be reached gives a warning, not a failure. Messages go to standard error.

# SEE ALSO

*perf-report*(1), *virt-perf-agent*(8)
