# Runs the lines of a list of the Linux Test Project, from standard input, for up to $1 seconds
# each. Prints `start NAME` before a case, and `pass NAME`, `fail NAME` or `harm NAME` after it.

# Mortise has no kernel configuration for a case to look its needs up in.
export KCONFIG_SKIP_CHECK=1 LTPROOT=/ltp PATH=/ltp/testcases/bin:$PATH
services() { svcctl list 2>/dev/null; }

before=$(services)
while read -r name command; do
	echo "start $name"
	export TMPDIR=/tmp/$name
	mkdir -m 1777 "$TMPDIR"
	cd "$TMPDIR"
	timeout -s KILL "$1" sh -c "$command" </dev/null >/tmp/output 2>&1 && verdict=pass || verdict=fail
	kill -KILL -1 2>/dev/null
	cd /
	rm -rf "$TMPDIR" 2>/dev/null
	[ "$(services)" = "$before" ] || { echo "harm $name"; exit; }
	echo "$verdict $name"
done
