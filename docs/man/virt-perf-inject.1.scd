virt-perf-inject(1)

# NAME

virt-perf-inject - add guest names to a perf.data

# SYNOPSIS

*virt-perf inject* *-i* _in_ *-o* _out_ [_target_]... [_option_]...

*virt-perf inject* *-i* _profile_ [*--debug-dir* _dir_]...

# EXAMPLES

```
sudo virt-perf inject -i own.data -o profile --capture web.capture
sudo virt-perf inject -i own.data -o profile --all
sudo virt-perf inject -i profile -o for-web --vm web --extract
sudo virt-perf inject -i profile --debug-dir debug
```

# DESCRIPTION

Every sample of _in_ is in _out_ once. Host samples do not change. The output
appears whole or not at all, only its owner can read it, and what was there
becomes _out_.old. A recording that was injected before passes through, apart
from the names that debug files add.

A directory also gets the symbols of the host's kernel, and of the host's
programs that were hit. This machine's symbols are used only where they are provably the
recording's: by their build-id, or without one on the same host, for a kernel at
the same address and for a file with the same inode that has not changed since.

Targets, described in *virt-perf*(1), give one snapshot of each guest's kernel,
which is taken to hold for the whole recording. A VM that was started or has
booted since the recording is not used. To name processes, give a capture that
ran during the recording, or *--guest-data*.

While a pipe is read, the guests are followed as in *virt-perf-record*(1), with
their processes, modules and reboots. That needs a recording made with
*-k CLOCK_MONOTONIC_RAW*; without it, only kernel code that does not change is
named. A sample waits for its guest for half of *--timeout*, but at least
4 seconds, and then stays unnamed.

Modules and BPF programs are named for an hour after a capture has ended, with
a warning after the first minute. Later samples in them stay unnamed.

# OPTIONS

*-i*, *--input* _in_
	A file, a directory from *--threads* or *--kcore*, or - for a pipe.

*-o*, *--output* _out_
	A directory, or - for a pipe.

*--single-file*
	Write one file. In it, as in a pipe, the Shared Object column shows a guest
	kernel function's own name, there is no table of exits, and the names of
	guest programs live only in perf's build-id cache.

*-z*, *--compress*
	Compress the records with zstd.

*-f*, *--force*
	Accepted as in perf. A file's owner is never checked.

*--kernel-only*
	In a pipeline, do not follow the guests' processes.

*--extract*
	Write the part of the profile _in_ that the owner of a VM may see. *--vm*
	chooses the VM, as under PROFILES in *virt-perf*(1), and no guest is asked.
	A word that fits several processes is refused, unless libvirt gave them all
	one UUID. The message lists them as _name_ *(pid* _pid_*)*.

	_out_ gets the CPU samples that were taken inside the VM with their names, and
	the VM's counters, exits and waits, so *summary* and *exits* give its figures
	as before. Of the host's work for it, only the amount stays. It gets no name or
	address of the host or of other VMs, so the cause of the VM's steal is unknown.
	Samples keep their time and the number of their host CPU. A recording with
	*:S*, *-b* or *-R* is refused.

*--strict*
	Exit with status 1 if a VM has samples and no names. With targets, only the
	chosen VMs count. The profile is still written.

*--kallsyms* _file_
	The host's /proc/kallsyms, for a recording from another machine. It replaces
	any kallsyms that _in_ holds. A kallsyms from another boot names the kernel and no module.

*--capture* _file_
	A file from *virt-perf-capture*(1). It may be repeated, in any order.

*--debug-dir* _dir_
	Where to find debug files. It may be repeated.

# DEBUG FILES

A stripped program that has a build-id is searched for under each *--debug-dir*, and
then on the servers in *DEBUGINFOD_URLS*. These paths are tried first:
_dir_/.build-id/_xx_/_rest_.debug, the same under _dir_/usr/lib/debug, and
_dir_/_id_/debuginfo. Then the build-id of every file below _dir_ is read, once.
Links to directories are not followed. For a program that the guest could not send, the host
needs a copy of the program itself, since a debug file lacks the program's layout.

The summary lists the five files with the most samples that are unnamed or
called fun\_HEX, and *-v* lists all.

Without *-o*, _in_ is a finished profile, and its programs are named again in
place. The profile keeps its layout, and the earlier profile becomes _in_.old. If
no file gets new names, or anything fails, the profile is left as it is. The table
of exits gets the new names too. Targets, guests' files and *--kallsyms* are refused
without *-o*. A single file needs the build-id cache that it was made with. A
profile of version 0.1.0 has no build-ids, except for the programs of
*--fetch-binaries*.

# GUESTS WITHOUT AN AGENT

_pid_ is that of the VM's process. It may be left out if the recording has one
VM. Text files may have been through ssh, sudo, a terminal or an editor.

*--guestmount* _dir_
	Reads _dir_/_pid_/proc/kallsyms and proc/modules, build-ids from sys/, and
	the programs that *--guest-data* names. No link leads out of _dir_/_pid_.

*--guestkallsyms* _file_[,_pid_], *--guestmodules* _file_[,_pid_]
	A guest's /proc/kallsyms and /proc/modules.

*--guestvmlinux* _file_[,_pid_]
	A guest's vmlinux. KASLR moves it, so the address of *\_text* or *\_stext*
	has to come from the recording or from *--guestkallsyms*, where that one
	line is enough.

*--guest-data* _file_,_pid_[,_offset_[,_scale_]]
	Takes tasks and maps from a recording made in the guest with
	*-a --switch-events*, once for each VM. Host time is (guest time - _offset_) /
	_scale_. The offset is in nanoseconds if both recordings were made with
	*-k*, else in TSC ticks. The guest's own samples are not copied.
