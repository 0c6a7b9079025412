# `echo.sh DRIVER` sends its input back, and kills the NIC's driver during each of the first ten pieces.

for piece in $(seq 10); do
	svcctl kill $1 > /dev/null < /dev/null &
	dd bs=64k count=28 iflag=fullblock 2> /dev/null
	wait
done
cat
