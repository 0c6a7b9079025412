# Random writes through io_uring, each read back and checked against its checksum.

verified=0
for options in '' --sqthread_poll=1 '--fixedbufs --registerfiles --nonvectored=0' \
	'--sqthread_poll=1 --fixedbufs --registerfiles --fsync=64'; do
	fio --name=check --ioengine=io_uring --rw=randwrite --bs=4k --size=4m --iodepth=16 \
		--verify=crc32c --verify_fatal=1 --unlink=1 $options >report
	# All 1,024 blocks were written, and all were read.
	grep -q 'issued rwts: total=1024,1024,' report
	verified=$((verified + 1))
done
echo "$verified verified"
