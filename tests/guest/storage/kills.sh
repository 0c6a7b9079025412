# `kills.sh SEED COUNT DRIVER` runs `kills` beside SQLite, which commits numbered rows until that ends.
# It prints how much memory is then neither free nor caching files.
cd /data
sqlite3 db 'CREATE TABLE rows (number, filler)'
commit() {
	count=0
	until [ -e /tmp/over ]; do
		seq $((count + 1)) $((count + 20)) | sed 's/.*/INSERT INTO rows VALUES (&, randomblob(900));/' |
			sqlite3 -bail db
		count=$((count + 20))
	done
	echo $count >/tmp/count
}
commit &
/kills "$@"
touch /tmp/over
wait $!

# The rows are counted on the disk, not in the cache.
cd /
disk=$(awk '$2 == "/data" { print $1 }' /proc/mounts)
umount /data
mount -t ext4 $disk /data
count=$(cat /tmp/count)
found=$(sqlite3 /data/db 'PRAGMA integrity_check; SELECT count(*), count(DISTINCT number) FROM rows')
[ "$(echo $found)" = "ok $count|$count" ]
rm /data/db /tmp/over /tmp/count
sync
for pause in 1 0.3 0.4; do
	sleep $pause
	awk '/^MemTotal:/ { kib += $2 } /^(MemFree|Cached):/ { kib -= $2 } END { print "held.kib", kib }' /proc/meminfo
done
