# `faults.sh FAULT...` commits each fault in the pipe service, and checks that the caller got an
# error, that only that service started again, and that pipes work afterwards.

give_up() { echo "verdict: $fault: $1"; exit 1; }
generations() { svcctl list > /tmp/list && awk "{ print \$1, \$3 + (\$1 == \"pipe\") * $1 }" /tmp/list; }

for fault in "$@"; do
	generations 1 > /tmp/expected
	svcctl fault pipe $fault > /tmp/answer 2>&1 || give_up "not stopped: $(cat /tmp/answer)"
	grep -qi restart /tmp/answer || give_up "the caller was told: $(cat /tmp/answer)"
	generations 0 > /tmp/actual
	diff /tmp/expected /tmp/actual || give_up 'wrong generations'
	[ "$(echo through | cat)" = through ] || give_up 'pipes are broken'
done
echo "verdict: survived $#"
