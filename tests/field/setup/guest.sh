# shellcheck shell=sh
# Prepares the tree from which both guests boot.

# address GUEST ADDRESS
address() {
	printf '%s\n' '[Match]' Name=eth0 "Host=$1" '[Network]' "Address=$2/24" LinkLocalAddressing=no \
		>"/etc/systemd/network/$1.network"
}
address web 10.0.2.21
address db 10.0.2.22

# Each guest's kernel command line starts its own server.
systemctl -q disable nginx.service postgresql.service fio.service iperf3.service
systemctl -q mask podman.service podman.socket podman-auto-update.service podman-restart.service podman-clean-transient.service \
	netavark-dhcp-proxy.socket netavark-dhcp-proxy.service netavark-firewalld-reload.service

version=$(ls /etc/postgresql)
pg_ctlcluster "$version" main start -- -o '-c listen_addresses='
runuser -u postgres -- pgbench -q -i -s 2
pg_ctlcluster "$version" main stop

# load GUEST USER COMMAND
load() {
	printf '%s\n' '[Service]' "User=$2" "ExecStart=$3" Restart=always >"/etc/systemd/system/load-$1.service"
}
load web www-data 'wrk -t 2 -c 32 -d 24h --timeout 60 http://127.0.0.1/'
# Waiting for the log to reach the disk would leave the guest's CPU idle.
load db postgres 'env PGOPTIONS=-csynchronous_commit=off pgbench -n -c 8 -T 86400'
