# Runs stressors of the operating system one after another, each with two workers.
passed=0
for stressor in clone dir dup eventfd flock fork futex hdd link mmap mremap open pipe poll \
	pthread rename signal sigq vfork vm; do
	if timeout -s KILL 300 stress-ng --$stressor 2 --verify --timeout 2 --hdd-bytes 32M \
		--vm-bytes 64M >/tmp/log 2>&1 && ! grep -q 'skipp' /tmp/log; then
		passed=$((passed + 1))
	else
		echo "$stressor failed"
		cat /tmp/log >&2
	fi
done
echo "$passed passed"
