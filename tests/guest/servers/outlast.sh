# `outlast.sh SERVER...` starts a web server, and kills `net` under it while a `dd` runs.

settings() { ip addr; ip route; ip -6 route; ls /sys/class/net; cat /proc/net/pnp; }

mkdir -p /var/www/html
echo served > /var/www/html/page
ip addr add 192.168.9.1/24 dev eth0
ip route add 192.168.10.0/24 via 192.168.9.2
ip link set eth0 mtu 1400
settings > /tmp/settings
"$@"
dd if=/dev/zero of=/dev/null bs=64k 2> /tmp/dd &
for round in 1 2 3; do
	svcctl kill net > /dev/null
	wget -qO- http://127.0.0.1/page | cmp - /var/www/html/page
done
settings | diff /tmp/settings - >&2
kill $!
test ! -s /tmp/dd
echo ready
cat
