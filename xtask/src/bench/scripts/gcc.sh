# Compiles, assembles and links a small program, from a warm page cache.
cd /tmp
printf '#include <%s.h>\n' stdio stdlib string unistd > program.c
echo 'int main(int argc, char **argv) { printf("%d\n", atoi(argv[1]) * 6); }' >> program.c
gcc -O2 -o warm program.c
/operations run gcc -O2 -o program program.c
test "$(./program 7)" = 42
