# A real-time thread wakes 2,000 times, beside programs that start, write a file and remove it.
cd /tmp
while true; do
    dd if=/dev/zero of=load bs=64k count=32 2> /dev/null
    rm load
    echo >> rounds
done &
trap "kill $!" EXIT
until test -s rounds; do sleep 0.01; done
cyclictest --quiet --nsecs --mlockall --default-system --priority 90 --interval 97 --loops 2000 \
    > output 2>&1 || { cat output; false; }
test "$(wc -l < rounds)" -gt 5
sed -n 's/^T: 0 .* P:90 .* C: *2000 .* Max: *//p' output
