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

# Without libvirt, and as awkward as can be: in a pid namespace, with no names for its threads, and
# with a second vCPU whose index is 3 and whose id is 4. Emulated CPU 0 breaks guests, so they stay off it.
start_plain_qemu() {
	make_control_pipes "$1"
	taskset -c 1,2 unshare --pid --fork qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none \
		-smp 1,sockets=2,cores=3,maxcpus=6 -device host-x86_64-cpu,socket-id=1,core-id=0,thread-id=0 \
		-name "$1" -kernel "$1.vmlinuz" -initrd "$1.cpio" -device vhost-vsock-pci,guest-cid=7 \
		-append "console=ttyS0 quiet mitigations=off no_timer_check panic=-1 tsc=unstable" -serial "file:$1.log" -serial "pipe:$1" -device virtio-serial \
		-chardev "socket,id=a,path=$1.sock,server=on,wait=off" -device virtserialport,chardev=a,name=org.virt-perf.agent.0 \
		-chardev "socket,id=q,path=$1.qga,server=on,wait=off" -device virtserialport,chardev=q,name=org.qemu.guest_agent.0 \
		>"$1.errors" 2>&1 &
}
