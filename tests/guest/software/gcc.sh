# Builds a program of nine files, four at a time, and runs it.
numbers=$(seq 8)
for n in $numbers; do
	echo "int square$n(void) { return $n * $n; }" >square$n.c
done
{
	echo '#include <stdio.h>'
	printf 'int square%d(void);\n' $numbers
	echo 'int main(void) { printf("%d\n", 0'
	printf '+ square%d()\n' $numbers
	echo '); }'
} >main.c
echo 'main: $(patsubst %.c,%.o,$(wildcard *.c))' >Makefile
make -j4 CFLAGS=-O2 >&2
make -q
./main
