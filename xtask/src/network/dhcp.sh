#!/bin/sh
# Applies a lease for BusyBox's udhcpc, and prints its part of /etc/resolv.conf.
[ "$1" = bound ] || exit 0
busybox ip address add "$ip/${mask:-32}" dev "$interface"
[ -z "$router" ] || busybox ip route append default via "${router%% *}" dev "$interface"
[ -z "$domain" ] || echo "domain $domain"
for server in $dns; do echo "nameserver $server"; done
