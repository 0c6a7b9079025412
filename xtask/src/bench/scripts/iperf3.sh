# One stream over loopback. The work of both ends counts.
cd /tmp
iperf3 --server --bind 127.0.0.1 > /dev/null 2>&1 &
trap "kill $!; wait" EXIT
until sleep 2 && iperf3 --client 127.0.0.1 --bytes 1M > /dev/null 2>&1; do :; done
sleep 1
/operations run iperf3 --client 127.0.0.1 --bytes 99M > output
cat output
