/* System V's queues, semaphores and shared memory, and POSIX message queues. */

#include "check.h"
#include <mqueue.h>
#include <poll.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

struct message { long type; char text[8]; };

static int step(int set, int number, int change, int flags)
{
	return semop(set, &(struct sembuf){ number, change, flags }, 1);
}

static void await_count(int set, int command)
{
	while (semctl(set, 0, command) == 0)
		usleep(1000);
}

CASE(messages_are_chosen_by_type)
{
	int queue = msgget(IPC_PRIVATE, 0600);
	struct message got;
	for (long type = 3; type > 0; type--)
		CHECK(msgsnd(queue, &(struct message){ type, "abc" }, 4, 0) == 0);
	FAILS(msgrcv(queue, &got, 2, 0, 0), E2BIG);
	CHECK(msgrcv(queue, &got, 8, -2, 0) == 4 && got.type == 1 && !strcmp(got.text, "abc"));
	CHECK(msgrcv(queue, &got, 2, 3, MSG_EXCEPT | MSG_NOERROR) == 2 && got.type == 2);
	FAILS(msgrcv(queue, &got, 8, 2, IPC_NOWAIT), ENOMSG);
	struct msqid_ds status;
	CHECK(msgctl(queue, IPC_STAT, &status) == 0);
	CHECK(status.msg_qnum == 1 && status.msg_lspid == getpid() && status.msg_qbytes == 16384);
	pid_t child = SPAWN(CHECK(msgrcv(queue, &got, 8, 9, 0) == 0));
	CHECK(msgsnd(queue, &(struct message){ .type = 9 }, 0, 0) == 0 && finish(child) == 0);
	CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
}

CASE(operations_are_all_or_nothing_and_are_undone_at_exit)
{
	int set = semget(IPC_PRIVATE, 2, 0600);
	struct sembuf both[] = { { 0, 1, 0 }, { 1, -1, 0 } };
	FAILS(semtimedop(set, both, 2, &(struct timespec){ .tv_nsec = 1000000 }), EAGAIN);
	CHECK(semctl(set, 0, GETVAL) == 0 && semctl(set, 1, GETNCNT) == 0);
	CHECK(finish(SPAWN(CHECK(step(set, 0, 5, SEM_UNDO) == 0 && step(set, 0, 2, 0) == 0))) == 0);
	unsigned short values[2];
	CHECK(semctl(set, 0, GETALL, values) == 0 && values[0] == 2 && values[1] == 0);
	FAILS(step(set, 0, 32767, 0), ERANGE);
	FAILS(step(set, 2, 1, 0), EFBIG);
	struct semid_ds status;
	CHECK(semctl(set, 0, IPC_STAT, &status) == 0 && status.sem_nsems == 2);
	CHECK(semctl(set, 0, IPC_RMID) == 0);
}

CASE(a_sleeper_sees_a_passing_zero_and_a_removal)
{
	int set = semget(IPC_PRIVATE, 1, 0600);
	CHECK(semctl(set, 0, SETVAL, 1) == 0);
	pid_t child = SPAWN(CHECK(step(set, 0, 0, 0) == 0); FAILS(step(set, 0, -9, 0), EIDRM));
	await_count(set, GETZCNT);
	CHECK(step(set, 0, -1, 0) == 0 && step(set, 0, 1, 0) == 0);
	await_count(set, GETNCNT);
	CHECK(semctl(set, 0, IPC_RMID) == 0 && finish(child) == 0);
}

static long attachments(int segment)
{
	struct shmid_ds status;
	return shmctl(segment, IPC_STAT, &status) == 0 ? (long)status.shm_nattch : -1;
}

CASE(a_removed_segment_lasts_as_long_as_its_mappings)
{
	int segment = shmget(IPC_PRIVATE, PAGE + 1, 0600);
	char *memory = shmat(segment, NULL, 0), *again = shmat(segment, NULL, SHM_RDONLY);
	CHECK(shmctl(segment, IPC_RMID, NULL) == 0);
	CHECK(finish(SPAWN(memory[PAGE] = 7; CHECK(attachments(segment) == 4))) == 0);
	CHECK(again[PAGE] == 7 && attachments(segment) == 2);
	FAILS(mprotect(again, PAGE, PROT_WRITE), EACCES);
	FAILS(shmdt(memory + PAGE), EINVAL);
	CHECK(shmdt(memory) == 0 && attachments(segment) == 1 && munmap(again, 2 * PAGE) == 0);
	FAILS(attachments(segment), EINVAL);
}

CASE(another_user_is_kept_out)
{
	int queue = msgget(IPC_PRIVATE, 0604);
	CHECK(finish(SPAWN({
		struct message message = { .type = 1 };
		CHECK(setgid(7) == 0 && setuid(7) == 0);
		FAILS(msgsnd(queue, &message, 0, 0), EACCES);
		FAILS(msgrcv(queue, &message, 0, 0, IPC_NOWAIT), ENOMSG);
		FAILS(msgctl(queue, IPC_RMID, NULL), EPERM);
	})) == 0);
	CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
}

CASE(a_named_queue_orders_by_priority_and_notifies_once)
{
	struct mq_attr size = { .mq_maxmsg = 2, .mq_msgsize = 4 };
	mqd_t queue = mq_open("/test", O_RDWR | O_CREAT | O_EXCL, 0600, &size);
	CHECK(queue >= 0 && mq_unlink("/test") == 0);
	sigset_t signals;
	siginfo_t info;
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	struct sigevent event = { .sigev_signo = SIGUSR1, .sigev_value.sival_int = 5 };
	CHECK(mq_notify(queue, &event) == 0);
	FAILS(mq_notify(queue, &event), EBUSY);
	CHECK(mq_send(queue, "low", 4, 1) == 0 && mq_send(queue, "top", 4, 2) == 0);
	CHECK(sigwaitinfo(&signals, &info) == SIGUSR1 && info.si_code == SI_MESGQ && info.si_int == 5);
	CHECK(mq_notify(queue, &event) == 0);
	FAILS(mq_timedsend(queue, "", 0, 0, &(struct timespec){ .tv_sec = 1 }), ETIMEDOUT);
	struct pollfd ready = { .fd = queue, .events = POLLIN | POLLOUT };
	CHECK(poll(&ready, 1, 0) == 1 && ready.revents == POLLIN);
	char text[4];
	unsigned priority;
	FAILS(mq_receive(queue, text, 3, NULL), EMSGSIZE);
	CHECK(mq_receive(queue, text, 4, &priority) == 4 && priority == 2 && !strcmp(text, "top"));
}
