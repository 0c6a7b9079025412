/* A system call that is not there. Linux has dropped nfsservctl, so it is missing on both. */

#include "check.h"

CASE(a_known_call_gets_enosys_every_time)
{
	FAILS(syscall(SYS_nfsservctl, 0, 0, 0), ENOSYS);
	FAILS(syscall(SYS_nfsservctl, 0, 0, 0), ENOSYS);
	CHECK(finish(SPAWN(FAILS(syscall(SYS_nfsservctl, 0, 0, 0), ENOSYS))) == 0);
}

CASE(a_number_that_names_nothing_gets_enosys)
{
	FAILS(syscall(1000), ENOSYS);
	FAILS(syscall(INT32_MAX), ENOSYS);
	FAILS(syscall(-2), ENOSYS);
}
