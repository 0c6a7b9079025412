#!/bin/sh
# Compiles and links native programs for Mortise. It takes GCC's arguments.
sdk=$(dirname "$(dirname "$(readlink -f "$0")")")
exec @GCC@ -specs="$sdk/gcc.specs" -nostdinc -B"$sdk/sysroot/lib" -L"$sdk/sysroot/lib" \
	-isystem "$sdk/sysroot/include" -iwithprefix include \
	-static -fno-pie -no-pie -D__mortise__ -Wl,--entry=mortise_start "$@"
