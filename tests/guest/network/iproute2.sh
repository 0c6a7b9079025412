# iproute2's `ip`, on a NIC `lan` whose cable leads nowhere.
exec 2>&1
plain() { sed -E 's/ +/ /g; s/ $//'; }
until [ "$(cat /sys/class/net/lan/operstate)" = up ]; do sleep 0.1; done

ip -brief link | plain
ip -brief address | plain
ip -4 monitor address route >/tmp/changes &
until grep -q 'Deleted.*10.9.0.1/32' /tmp/changes; do
    ip address add 10.9.0.1/32 dev lan
    ip address del 10.9.0.1/32 dev lan
    sleep 0.1
done
ip address add fd00::2/64 dev lan nodad
ip -6 route add fd01::/48 via fd00::1
ip route add 10.2.0.0/16 via 192.168.7.8
ip route replace 10.2.0.0/16 via 192.168.7.9
until grep '^10.2.0.0/16 via 192.168.7.9' /tmp/changes >/tmp/last; do sleep 0.1; done
plain </tmp/last
ip route | plain
ip -6 route | sed 's/ pref medium//' | plain
ip route get 10.2.0.1 | grep -o 'via [^ ]*\|src [^ ]*'
ip neighbour add 192.168.7.9 lladdr 02:00:00:00:00:09 dev lan
ip -4 neighbour | plain
ip neighbour del 192.168.7.9 dev lan
ip -4 address flush dev lan
ip route
ip -stats link show lo | grep -c 'RX:\|TX:'
