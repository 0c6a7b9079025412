# A client behind a router. It answers each line of input once its download has got further.
received() { cat /sys/class/net/lan/statistics/rx_bytes; }
download() {
	mkfifo /tmp/expected$1
	{ echo 198.51.100.1; exec seq 1000000000; } > /tmp/expected$1 &
	wget -qO- http://198.51.100.2/cgi-bin/count < /dev/null | cmp - /tmp/expected$1 &
	comparison=$!
}
echo inside > /tmp/place
httpd -h /tmp
download 1
echo ready
ip -o -4 address show lan | awk '{ print $4 }'
while read -r word; do
	[ "$word" != again ] || download 2
	goal=$(($(received) + 300000))
	while [ "$(received)" -lt $goal ]; do
		kill -0 $comparison
		sleep 0.1
	done
	kill -0 $comparison
	echo flowing
done
