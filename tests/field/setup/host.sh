# shellcheck shell=sh
# Prepares the host's tree. The configuration of libvirt and of AppArmor stays as packaged.

systemctl -q mask fio.service iperf3.service

# The guests share the host's network through a bridge.
cd /etc/systemd/network || exit
printf '%s\n' '[NetDev]' Name=br0 Kind=bridge >br0.netdev
printf '%s\n' '[Match]' Name=br0 '[Network]' Address=10.0.2.20/24 LinkLocalAddressing=no >br0.network
printf '%s\n' '[Match]' Name=eth0 '[Network]' Bridge=br0 >eth0.network
