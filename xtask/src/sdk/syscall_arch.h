/* musl's syscall hook, for both architectures: a call to Mortise's POSIX library. */

#define __SYSCALL_LL_E(x) (x)
#define __SYSCALL_LL_O(x) (x)
#define IPC_64 0

long __mortise_syscall(long number, const long arguments[6]);

static inline long __syscall6(long n, long a, long b, long c, long d, long e, long f)
{
	return __mortise_syscall(n, (long[6]){ a, b, c, d, e, f });
}

static inline long __syscall5(long n, long a, long b, long c, long d, long e)
{
	return __syscall6(n, a, b, c, d, e, 0);
}

static inline long __syscall4(long n, long a, long b, long c, long d)
{
	return __syscall6(n, a, b, c, d, 0, 0);
}

static inline long __syscall3(long n, long a, long b, long c) { return __syscall4(n, a, b, c, 0); }
static inline long __syscall2(long n, long a, long b) { return __syscall4(n, a, b, 0, 0); }
static inline long __syscall1(long n, long a) { return __syscall4(n, a, 0, 0, 0); }
static inline long __syscall0(long n) { return __syscall4(n, 0, 0, 0, 0); }

/* Without x86_64's older calls, musl makes the ones that it does on AArch64. */
#undef SYS_access
#undef SYS_chmod
#undef SYS_chown
#undef SYS_dup2
#undef SYS_epoll_create
#undef SYS_epoll_wait
#undef SYS_eventfd
#undef SYS_fork
#undef SYS_futimesat
#undef SYS_inotify_init
#undef SYS_lchown
#undef SYS_link
#undef SYS_lstat
#undef SYS_mkdir
#undef SYS_mknod
#undef SYS_open
#undef SYS_pause
#undef SYS_pipe
#undef SYS_poll
#undef SYS_readlink
#undef SYS_rename
#undef SYS_rmdir
#undef SYS_select
#undef SYS_signalfd
#undef SYS_stat
#undef SYS_symlink
#undef SYS_unlink
#undef SYS_utimes
