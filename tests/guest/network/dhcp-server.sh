# Leases one address on `lan`, until its input ends.
ip address add 192.168.7.1/24 dev lan
cat >/tmp/udhcpd.conf <<END
interface lan
start 192.168.7.20
end 192.168.7.20
lease_file /tmp/leases
option subnet 255.255.255.0
option router 192.168.7.1
option dns 192.168.7.53 192.168.7.54
option domain example.test
END
touch /tmp/leases
udhcpd -f -a 1 /tmp/udhcpd.conf >&2 &
until netstat -lun | grep -q ':67 '; do sleep 0.1; done
echo ready
cat
