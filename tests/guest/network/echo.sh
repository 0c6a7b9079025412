# Sends its input back, and kills the NIC's driver during each of the first ten pieces.

for piece in $(seq 10); do
	svcctl kill virtio-net > /dev/null < /dev/null &
	dd bs=64k count=28 iflag=fullblock 2> /dev/null
	wait
done
cat
