# A server beyond a router. It tells each client its address, and counts for as long as that listens.
mkdir -p /tmp/cgi-bin
cat > /tmp/cgi-bin/count <<'END'
#!/bin/sh
printf 'Content-Type: text/plain\r\n\r\n%s\n' "$REMOTE_ADDR"
exec seq 1000000000
END
chmod +x /tmp/cgi-bin/count
httpd -p 0.0.0.0:80 -h /tmp
echo ready
while read -r url; do
	timeout "${url#* }" wget -qO- "${url% *}" || echo nothing
done
