# Changes the working directory in many ways, and leaves over 500 files in it.

mkdir -p a/b/c many
i=0
while [ $i -lt 900 ]; do
	echo "file $i" >many/a-name-long-enough-to-need-several-blocks-$i
	i=$((i + 1))
done
rm many/*[05]
mv many/*-1?? a/b

seq 300000 >a/large
cp a/large a/cut
truncate -s 70001 a/cut
truncate -s 200000 a/cut
for block in 7 300 2 5000 41 1200 90; do
	dd if=a/large of=a/sparse bs=3000 count=2 seek=$block conv=notrunc status=none
	seq $block >>a/appended
done

ln a/large a/b/c/second-name
ln -s large a/short-link
ln -s "$(printf 'far/%.0s' $(seq 40))" a/long-link
mv a/b/c moved
cp a/appended replaced
mv a/cut replaced
mkdir gone
rmdir gone

# A file that is written after its last name has gone.
exec 3>orphan
rm orphan
seq 50000 >&3
sync
exec 3>&-

# A full disk refuses the write, and takes more once there is room.
if dd if=/dev/zero of=filler bs=1M 2>/tmp/complaint; then exit 1; fi
grep -q 'No space left' /tmp/complaint
rm filler
cp a/large after
