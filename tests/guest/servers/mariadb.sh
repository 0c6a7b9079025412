# Serves a new database on /data, or with `check` examines the one that is there.
options="--datadir=/data/mysql --user=mysql --skip-name-resolve --innodb-log-file-size=16M"
[ "$1" = check ] || mariadb-install-db $options --skip-test-db >&2
mariadbd $options --bind-address=0.0.0.0 >&2 &
until mariadb-admin ping >/dev/null 2>&1; do kill -0 $!; sleep 1; done
if [ "$1" = check ]; then
    mariadb -Nse 'check table sbtest1, sbtest2 extended;
        select count(*) from sbtest1; select count(*) from sbtest2' sbtest | tr '\t' ' '
else
    mariadb -e 'create database sbtest; create user sbtest; grant all on sbtest.* to sbtest'
    echo ready
    cat
fi
mariadb-admin shutdown
wait $!
