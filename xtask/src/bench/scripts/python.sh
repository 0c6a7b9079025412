# Starts Python, from a warm page cache.
python3 -c pass
/operations run python3 -c 'print(6 * 7)' > /tmp/output
grep -qx 42 /tmp/output
tail -1 /tmp/output
