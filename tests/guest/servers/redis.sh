# Saves in the background while the host is storing keys.
cd /var/lib/redis
redis-server --protected-mode no --save '' >&2 &
until redis-cli ping >/dev/null 2>&1; do sleep 0.5; done
echo ready
until [ "$(redis-cli dbsize)" -gt 1000 ]; do sleep 1; done
redis-cli bgsave
while redis-cli info persistence | grep -q rdb_bgsave_in_progress:1; do sleep 0.5; done
redis-cli set saved yes
cat
redis-cli info persistence | grep rdb_last_bgsave_status:ok
redis-check-rdb dump.rdb >/tmp/verdict
grep -E ' [0-9]{4,} keys read' /tmp/verdict
