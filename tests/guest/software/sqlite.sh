# Two processes commit to one database in WAL mode.
sqlite3 db 'PRAGMA journal_mode = WAL; CREATE TABLE rows (writer, number, filler)'
write() {
	for number in $(seq 200); do
		echo "INSERT INTO rows VALUES ('$1', $number, randomblob(2000));"
	done | sqlite3 -bail -cmd '.timeout 120000' db
}
write a &
other=$!
write b
wait $other
sqlite3 db 'PRAGMA integrity_check; SELECT writer, count(DISTINCT number) FROM rows GROUP BY writer'
