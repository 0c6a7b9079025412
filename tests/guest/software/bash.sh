# Process substitution, a coprocess, a trap and a killed job.
cat >script <<'END'
paste <(echo left) <(echo right)
coproc { read -r word; echo "heard $word"; read -r; }
echo hello >&"${COPROC[1]}"
read -r -u "${COPROC[0]}" answer
echo "$answer"
trap 'echo caught' USR1
kill -USR1 $$
sh -c 'kill -TERM $$' &
wait $! || echo $?
END
bash -e script
