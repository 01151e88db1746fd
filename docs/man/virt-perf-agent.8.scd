virt-perf-agent(8)

# NAME

virt-perf-agent - serve a guest's symbols and tasks to its host

# SYNOPSIS

*virt-perf-agent* [*--port* _device_ | *--listen* _path_ | *--vsock*[=_port_] |
*--hybrid-vsock*[=_port_]] [*--ephemeral*]

# DESCRIPTION

The agent runs as root in a Linux guest, and answers *virt-perf*(1) on the virtio-serial
port *org.virt-perf.agent.0*. It waits 30 seconds for that port, uses no CPU
until a host asks, and exits when the port is unplugged. Its udev rule and
systemd unit start it when the port appears.

A guest with qemu-ga needs no installed agent, unless the guest blocks qemu-ga's
commands.

The agent runs at nice -15. While the host records, it loads *ptp_kvm* if need
be, and holds mapped programs open until the host has their symbols, or for 20
seconds after their last process has ended. While the host is busy fetching
other programs, that time grows to two minutes. Their filesystems cannot be unmounted meanwhile. The agent undoes
all that afterwards, and changes no setting.

Programs and debug files are parsed as user nobody, so a debug file must be
readable by all. What the agent has to leave out goes to the host as a warning,
and to standard error.

# OPTIONS

*--port* _device_
	Use this port instead of looking for one by name.

*--listen* _path_
	Serve a unix socket instead of a port.

*--vsock*[=_port_]
	Listen on vsock instead, by default on port 910, and serve only the host's
	root. The port must be below 1024. This is for QEMU's vhost-vsock.

*--hybrid-vsock*[=_port_]
	Listen on vsock for Firecracker and Cloud Hypervisor, where the host connects
	through a unix socket. Whoever can open that socket is served. Never use it
	with vhost-vsock, where that would be every user of the host.

*--ephemeral*
	Delete this program, and its directory if that is then empty. Detach, and
	exit when the host has said goodbye, has been gone for five seconds, or has not
	come within 30 seconds. The host starts a deployed agent this way.

*--version*
	Print the version.
