# Ten clients set keys, then get them, over loopback. Their work counts as well as the server's.
cd /tmp
redis-server --bind 127.0.0.1 --save '' > /dev/null &
trap "kill $!; wait" EXIT
# redis-benchmark spins for ever if it is refused.
until sleep 2 && redis-cli ping > /dev/null 2>&1; do :; done
redis-benchmark -q -t set,get -c 10 -n 50 > /dev/null
redis-cli config resetstat > /dev/null
/operations run redis-benchmark -q -t set,get -c 10 -n $((count / 2)) > output
test "$(redis-cli info commandstats | grep -c "^cmdstat_[sg]et:calls=$((count / 2)),")" = 2
tail -1 output
