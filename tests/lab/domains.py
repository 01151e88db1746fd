"""The XML of a lab guest."""


def channel(name):
    return f"<channel type='unix'><target type='virtio' name='{name}'/></channel>"


def domain_xml(name, folder, kvm, vcpus=1, agent_channel=False):
    # The emulated host's CPU 0 breaks guests, so they stay off it.
    pinning, cpu = (" cpuset='1-2'", "<cpu mode='host-passthrough'/>") if kvm else ("", "")
    return f"""<domain type='{"kvm" if kvm else "qemu"}'>
  <name>{name}</name>
  <memory unit='MiB'>320</memory>
  <vcpu{pinning}>{vcpus}</vcpu>{cpu}
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{folder}/{name}.vmlinuz</kernel>
    <initrd>{folder}/{name}.cpio</initrd>
    <cmdline>console=ttyS0 quiet mitigations=off no_timer_check</cmdline>
  </os>
  <features><acpi/></features>
  <devices>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <serial type='file'><source path='{folder}/{name}.log'/></serial>
    <serial type='pipe'><source path='{folder}/{name}'/></serial>
    {channel("org.qemu.guest_agent.0")}
    {channel("org.virt-perf.agent.0") if agent_channel else ""}
  </devices>
</domain>"""
