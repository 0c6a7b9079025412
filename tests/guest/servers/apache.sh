# Debian's default site. Its 150 workers close connections that they have no time for, which a
# client counts as errors, so it gets one worker for each.
cat >/etc/apache2/conf-enabled/workers.conf <<END
ServerName localhost
ServerLimit 2
StartServers 2
ThreadLimit 256
ThreadsPerChild 256
MaxRequestWorkers 512
MaxSpareThreads 512
KeepAliveTimeout 600
RequestReadTimeout header=0
END
apache2ctl start
until wget -qO/dev/null http://localhost/; do sleep 1; done
echo ready
cat
if grep -v ':notice\]' /var/log/apache2/error.log >&2; then exit 1; fi
# wrk has really made its connections.
awk '$1 == "Tcp:" { accepted = $7 } END { exit accepted < 200 }' /proc/net/snmp
