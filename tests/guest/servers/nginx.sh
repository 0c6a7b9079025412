# Debian's default site, with one large file.
ln -s /data/large /var/www/html/large
nginx
echo ready
cat
if grep -v '\[notice\]' /var/log/nginx/error.log >&2; then exit 1; fi
# wrk has really made its connections.
awk '$1 == "Tcp:" { accepted = $7 } END { exit accepted < 200 }' /proc/net/snmp
