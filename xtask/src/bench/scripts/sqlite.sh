# Transactions that each insert twenty rows into an indexed table, with SQLite's usual journal.
cd /tmp
awk -v count="$count" 'BEGIN {
    print "create table t(key integer primary key, value text); create index i on t(value);"
    for (i = 0; i < count; i++)
        print "insert into t(value) select hex(sha3(value + " 20 * i ")) from generate_series(1, 20);"
    print "select count(distinct value) from t;"
}' > load.sql
sqlite3 warm.db 'create table t(key)'
/operations run sqlite3 test.db '.read load.sql' > output
grep -qx $((20 * count)) output
tail -1 output
