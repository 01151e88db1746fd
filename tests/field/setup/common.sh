# shellcheck shell=sh
# Prepares the tree of the host or of the guests, from inside. $1 is the lab's public key.

# Periodic jobs would disturb measurements, and the rest only slows the boot.
systemctl -q mask timers.target getty.target e2scrub_reap.service systemd-networkd-wait-online.service \
	systemd-pstore.service systemd-firstboot.service ldconfig.service systemd-hwdb-update.service \
	systemd-journal-catalog-update.service
systemctl -q enable systemd-networkd.service
rm -f /etc/hostname /etc/resolv.conf /boot/initrd*
echo '127.0.0.1 localhost host web db' >/etc/hosts
systemd-machine-id-setup

# Every AppArmor denial has to reach the log.
echo 'kernel.printk_ratelimit = 0' >/etc/sysctl.d/lab.conf

mkdir -p /root/.ssh
echo "$1" >/root/.ssh/authorized_keys
printf '%s\n' 'UsePAM no' 'PasswordAuthentication no' 'LoginGraceTime 0' 'MaxSessions 64' 'LogLevel ERROR' \
	>/etc/ssh/sshd_config.d/lab.conf
