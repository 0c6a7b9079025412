# Puts BusyBox's tools through everyday work. The output depends on nothing but the system's
# behaviour (no times, pids or directory order), so it must equal the output on Linux. It needs
# little memory: the same script runs in 32 MiB.

exec 2>&1
export LC_ALL=C TZ=UTC
umask 022
section() { printf '\n== %s\n' "$1"; }
status() { "$@"; echo "status $?"; }

mkdir /tmp/work && cd /tmp/work || exit 1

section text
printf '%s\n' pear apple fig banana apple cherry fig apple > fruit
sort fruit | uniq -c | sort -k1,1nr -k2 | head -n 3
tail -n 2 fruit | tac | rev | tr a-z A-Z
grep -c apple fruit; egrep -n '^(f|c)' fruit; fgrep -vx apple fruit | wc -l
sed -e 's/a/4/g' -e 2d fruit | cut -c 1-3 | paste -s -d ,
awk '{ n[length($0)]++ } END { for (i = 3; i <= 6; i++) printf "%d:%d %.3f\n", i, n[i], i / 7 }' fruit
awk 'BEGIN { "echo from a child" | getline line; print line; print "b\na" | "sort" }'
nl fruit | head -n 2 | expand -t 4 | unexpand -a | fold -w 8
echo 'a b' | tee copy | xxd; od -An -tx1 copy; hexdump -C copy
unix2dos copy; wc -c copy; dos2unix copy; wc -c copy
sed -i s/fig/date/ fruit; strings -n 5 fruit
expr 6 '*' 7; factor 360360; echo '2 100 ^ p' | dc; echo 'scale=8; 22/7' | bc
cal 2 2024; date -d @1000000000 '+%F %T %A'
basename /a/b/c.txt .txt; dirname /a/b/c.txt; getopt ab: -a -b x y

section comparing
seq 1 20 > old; seq 1 20 | sed -e 5d -e 's/17/seventeen/' > new
status cmp old new
diff -u -L old -L new old new | tee change
patch old change; status cmp old new

section files
mkdir -p tree/a/b tree/c
echo one > tree/a/one; echo two > tree/a/b/two; : > tree/empty
ln tree/a/one tree/hard; ln -s a/b/two tree/soft; ln -s nowhere tree/dangling
chmod 640 tree/a/one; chmod u+x,o-r tree/a/b/two; chown 12:34 tree/empty; chgrp 56 tree/empty
stat -c '%n %F %a %h %s %u:%g' tree/hard tree/soft tree/a/b/two tree/empty
stat -c '%n %F %a %h' tree tree/a
readlink tree/soft; realpath tree/soft; cat tree/soft; ls -1F tree
find tree | sort; find tree -type f -links 2 | sort; find tree -name 't*o' -exec wc -c {} \;
touch -d '2001-02-03 04:05:06' tree/empty; stat -c %Y tree/empty; date -r tree/empty +%F
cp -a tree twin; mv twin/a twin/c/moved; rm twin/hard; find twin | sort; stat -c %Y twin/empty
link fruit linked; unlink fruit; head -n 1 linked
(umask 077; touch private; mkdir secret; stat -c '%n %a' private secret)
name=$(mktemp); test -f "$name" && rm "$name" && echo 'made and removed a temporary file'
exec 3< linked; rm linked; head -n 2 <&3; exec 3<&-
(cd tree/a/b && cd ../../c && pwd -P)

section errors
status cat missing; status mkdir tree; status rmdir tree; status cat tree
status cat tree/dangling; status ls tree/empty/x; status ln tree tree2
status mv tree tree/a/inside; status ./old; status no-such-tool
ln -s loop loop; status cat loop
status touch "$(printf '%0300d' 0)" 2>&1 | tail -c 30
status sh -c 'echo x > /dev/full'

section data
seq 1 30000 > numbers
dd if=numbers bs=1000 skip=7 count=3 2> /dev/null | md5sum
dd if=/dev/zero of=sparse bs=4096 seek=100 count=1; stat -c %s sparse
printf middle | dd of=sparse bs=1 seek=4093 conv=notrunc 2> /dev/null; sha1sum sparse
truncate -s 4096 sparse; truncate -s 9000 sparse; tr -d '\0' < sparse; echo
echo more >> sparse; sha256sum sparse; sha512sum < numbers | cut -c 1-40
head -c 5000 /dev/urandom | wc -c; wc -c < /dev/null
shuf numbers | sort -n | cmp - numbers && echo 'shuffled and sorted'
echo mortise | base64 | tee coded; base64 -d coded
uuencode old old | uudecode -o - | tail -n 1

section archives
gzip -c numbers > numbers.gz; zcat numbers.gz | md5sum; md5sum < numbers
bzip2 -1 -c numbers | bunzip2 | cmp - numbers && echo 'bzip2 round trip'
rm numbers; gunzip numbers.gz; wc numbers
tar -czf tree.tgz tree; mkdir out; tar -xzf tree.tgz -C out; tar -tzf tree.tgz | sort
stat -c '%n %a %h %u' out/tree/hard out/tree/empty; readlink out/tree/soft
status diff -r tree/a out/tree/a
find tree/a | sort | cpio -o -H newc 2> /dev/null | cpio -t 2> /dev/null

section processes
seq 1 24 | xargs -P4 -n 1 sh -c 'echo $(($0 * $0)) > square.$0'
cat square.* | awk '{ sum += $1 } END { print NR, sum }'
for i in 1 2 3 4; do (for j in $(seq 50); do echo "$i $j" >> appended; done) & done; wait
sort -u appended | wc -l
yes | head -n 2
seq 1 5000 | cat | cat | cat | cat | tail -n 1
(exit 3) & wait $!; echo "background $?"
env -i A=1 B=2 env; which sh > /dev/null && echo 'found sh'
id -u; uname -s; status true; status false; status setsid true
printf '#!/bin/sh\necho "script $0 $*"\n' > script; chmod +x script; ./script x y
cat << END
here $(echo document) $((1 << 20))
END
(ulimit -n 20; ulimit -n)

section fifos
mkfifo fifo; stat -c %F fifo
seq 1 20000 > fifo & wc -l < fifo; wait
cat fifo > received & echo through > fifo; wait; cat received

section signals
# The shell reports a killed job only if it has not noticed the death before `wait`.
killed() { wait "$1" 2> /dev/null; echo "ended with $?"; }
sleep 100 & kill $!; killed $!
sleep 100 & kill -STOP $!
until grep -q '^State:.T' /proc/$!/status; do usleep 10000; done
kill -CONT $!; kill -KILL $!; killed $!
timeout 1 sleep 100 & killed $!
status timeout 100 true
sh -c 'trap "echo leaving" EXIT; trap "echo caught" USR1; kill -USR1 $$; echo after; exit 4'
echo "status $?"
sh -c 'trap "" TERM; kill $$; echo ignored'
sh -c 'trap "echo told to stop; exit 5" TERM; echo > fifo; while :; do usleep 10000; done' &
read -r _ < fifo; kill $!; killed $!

section proc
cp /bin/busybox /tmp/sleep; /tmp/sleep 100 &
until [ "$(cat /proc/$!/comm)" = sleep ]; do usleep 10000; done
until tr '\0' ' ' < /proc/$!/cmdline | grep '^/tmp/sleep'; do usleep 10000; done
readlink /proc/$!/exe; readlink /proc/$!/cwd
ps -o pid,ppid,comm | awk -v child=$! -v parent=$$ '$1 == child { print $3, $2 == parent }'
[ "$(pidof sleep)" = $! ] && echo 'pidof agrees'
killall sleep; killed $!
free | awk '$1 == "Mem:" { print "has memory", ($2 > 0) }'
awk '$2 == "/tmp" || $2 == "/proc" { print $2, $3 }' /proc/mounts | sort

cd / && rm -r /tmp/work /tmp/sleep && echo finished
