# Ten clients fetch a page of 4 KiB over loopback. Their work counts as well as the server's.
cd /tmp
head -c 4096 /dev/zero > page
cat > nginx.conf <<END
daemon off; master_process off; pid /tmp/nginx.pid; events {}
http { access_log off; sendfile on; server { listen 127.0.0.1:8080; root /tmp; } }
END
nginx -e stderr -c /tmp/nginx.conf &
trap "kill $!; wait" EXIT
until sleep 2 && ab -q $options -n 50 -c 10 http://127.0.0.1:8080/page > /dev/null 2>&1; do :; done
/operations run ab -q $options -n "$count" -c 10 http://127.0.0.1:8080/page > output
grep -q "^HTML transferred: *$((4096 * count)) bytes" output
grep -q '^Failed requests: *0$' output
tail -1 output
