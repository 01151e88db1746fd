# shellcheck shell=bash
# Functions for the shell that sits beside the guests. Its directory holds their files.

make_control_pipes() {
	rm -f "$1.in" "$1.out"
	mkfifo -m 666 "$1.in" "$1.out"
}

# Prints what a guest prints up to the end of a command, or of its boot, and returns its status.
await_guest() {
	local line
	while IFS= read -r line; do
		if [[ $line == *'@done '* ]]; then
			printf '%s' "${line%@done *}"
			return "${line##* }"
		fi
		echo "$line"
	done <"$1.out"
	return 1
}

# guest NAME COMMAND
guest() {
	echo "$2" >"$1.in"
	await_guest "$1"
}

# await_port NAME PORT STATE: libvirt hears a moment later that the guest has opened or closed it.
await_port() {
	until [[ $(virsh dumpxml "$1") == *"name='$2' state='$3'"* ]]; do sleep 0.1; done
}

start_libvirt() {
	grep -q '^kvm:' /etc/group || echo kvm:x:64054: >>/etc/group
	grep -q '^libvirt-qemu:' /etc/group || echo libvirt-qemu:x:64055: >>/etc/group
	grep -q '^libvirt-qemu:' /etc/passwd || echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
	chmod 666 /dev/kvm
	# libvirtd would start each of these several times, to learn what it can do.
	find /usr/bin -name 'qemu-system-*' ! -name qemu-system-x86_64 -delete
	mkdir -p /etc/libvirt /var/log/libvirt
	printf '%s\n' 'stdio_handler = "file"' 'security_driver = "none"' 'namespaces = []' 'cgroup_controllers = []' \
		'remember_owner = 0' >/etc/libvirt/qemu.conf
	echo 'auth_unix_rw = "none"' >/etc/libvirt/libvirtd.conf
	libvirtd -d
}

# Without libvirt. Emulated CPU 0 breaks guests, so they stay off it.
start_plain_qemu() {
	make_control_pipes "$1"
	taskset -c 1,2 qemu-system-x86_64 -accel kvm -cpu host -smp 1 -m 256 -nodefaults -display none -daemonize \
		-name "guest=$1,debug-threads=on" -pidfile "$1.pid" -kernel "$1.vmlinuz" -initrd "$1.cpio" \
		-append "console=ttyS0 quiet mitigations=off no_timer_check panic=-1" -serial "file:$1.log" -serial "pipe:$1" -device virtio-serial \
		-chardev "socket,id=a,path=$1.sock,server=on,wait=off" -device virtserialport,chardev=a,name=org.virt-perf.agent.0 \
		-chardev "socket,id=q,path=$1.qga,server=on,wait=off" -device virtserialport,chardev=q,name=org.qemu.guest_agent.0
}
