# BusyBox's tools and the files behind them, on a NIC `lan` whose cable leads nowhere.
exec 2>&1
refused() { if "$@"; then echo "not refused: $*"; fi; }
# Which queue a link has, and how soon it notices its carrier, are not Linux's ABI.
plain() { sed -E 's/ qdisc [a-z_]+//; s/ +$//'; }
until [ "$(cat /sys/class/net/lan/operstate)" = up ]; do sleep 0.1; done

cat /etc/resolv.conf
ls /sys/class/net
(cd /sys/class/net && grep . lan/address lan/carrier lan/flags lan/ifindex lan/mtu lan/type lo/mtu)
ip link | plain
ip -4 address | plain
ip -6 address | grep -o 'inet6 [^ ]* scope [a-z]*'
ip route | plain
cat /proc/net/route | plain
cut -d' ' -f1-4 /proc/net/if_inet6 | sort

ip address add 10.1.0.2/16 dev lan
refused ip address add 10.1.0.2/16 dev lan
ip route add 10.2.0.0/16 via 10.1.0.1 metric 7
refused ip route add 10.2.0.0/16 via 10.1.0.9 metric 7
refused ip route add 10.3.0.0/16 via 10.9.0.1
route add -net 10.4.0.0 netmask 255.255.0.0 gw 192.168.7.9 dev lan
route add -host 10.5.0.1 dev lan
route -n
ip route get 10.2.3.4 | head -n1 | plain
route del -host 10.5.0.1
ip route del 10.2.0.0/16
refused ip route del 10.2.0.0/16
ip address del 10.1.0.2/16 dev lan
refused ip address del 10.1.0.2/16 dev lan
ip route | plain

arp -s 192.168.7.9 02:00:00:00:00:09
arp -n
arp -d 192.168.7.9
refused su -s /bin/sh nobody -c 'ip address add 10.1.0.2/16 dev lan'
refused su -s /bin/sh nobody -c 'ifconfig lan down'

httpd -p 127.0.0.1:81
httpd -p '[::1]:82'
netstat -ltn | plain

ip link set lan down
ip link set lan name wan
refused ip link set wan name lo
refused ip link set lan up
ls /sys/class/net
ifconfig wan 172.16.0.2 netmask 255.255.255.0 mtu 1400 up
ifconfig wan | grep -o 'HWaddr [^ ]*\|inet addr.*\|MTU.*'
ip route | sed 's/ linkdown//' | plain
ping -c1 127.0.0.1 >/dev/null
awk '$1 == "lo:" { print $1, ($3 >= 2), ($2 == $10) }' /proc/net/dev
