//! Every syscall that the shim serves, by family.

use super::{Entry, Handler, NUMBERS};

/// Builds [`TABLE`] from rows of `__NR_name => family::function,`.
macro_rules! table {
    ($($(#[$condition:meta])* $number:ident => $($function:ident)::+,)*) => {
        pub static TABLE: [Entry; NUMBERS] = {
            let mut table: [Entry; NUMBERS] = [super::missing; NUMBERS];
            let mut taken = [false; NUMBERS];
            $($(#[$condition])* {
                let number = linux_raw_sys::general::$number as usize;
                assert!(!taken[number], concat!(stringify!($number), " has two rows"));
                taken[number] = true;
                table[number] = |task| Handler::handle(super::$($function)::+, task);
            })*
            let _ = taken;
            table
        };
    };
}

table! {
    // Descriptors, I/O and polling.
    __NR_close => descriptors::close,
    __NR_close_range => descriptors::close_range,
    __NR_dup => descriptors::dup,
    #[cfg(target_arch = "x86_64")]
    __NR_dup2 => descriptors::dup2,
    __NR_dup3 => descriptors::dup3,
    __NR_fcntl => descriptors::fcntl,
    __NR_ioctl => descriptors::ioctl,
    #[cfg(target_arch = "x86_64")]
    __NR_pipe => descriptors::pipe,
    __NR_pipe2 => descriptors::pipe2,
    __NR_lseek => io::lseek,
    __NR_pread64 => io::pread,
    __NR_preadv => io::preadv,
    __NR_preadv2 => io::preadv2,
    __NR_pwrite64 => io::pwrite,
    __NR_pwritev => io::pwritev,
    __NR_pwritev2 => io::pwritev2,
    __NR_read => io::read,
    __NR_readv => io::readv,
    __NR_write => io::write,
    __NR_writev => io::writev,
    __NR_copy_file_range => splice::copy_file_range,
    __NR_sendfile => splice::sendfile,
    __NR_splice => splice::splice,
    __NR_tee => splice::tee,
    __NR_vmsplice => splice::vmsplice,
    #[cfg(target_arch = "x86_64")]
    __NR_poll => poll::poll,
    __NR_ppoll => poll::ppoll,
    __NR_pselect6 => poll::pselect6,
    #[cfg(target_arch = "x86_64")]
    __NR_select => poll::select,
    #[cfg(target_arch = "x86_64")]
    __NR_epoll_create => epoll::create,
    __NR_epoll_create1 => epoll::create1,
    __NR_epoll_ctl => epoll::ctl,
    #[cfg(target_arch = "x86_64")]
    __NR_epoll_wait => epoll::wait,
    __NR_epoll_pwait => epoll::pwait,
    __NR_epoll_pwait2 => epoll::pwait2,
    #[cfg(target_arch = "x86_64")]
    __NR_eventfd => events::eventfd,
    __NR_eventfd2 => events::eventfd2,
    #[cfg(target_arch = "x86_64")]
    __NR_signalfd => events::signalfd,
    __NR_signalfd4 => events::signalfd4,
    __NR_timerfd_create => events::timerfd_create,
    __NR_timerfd_gettime => events::timerfd_gettime,
    __NR_timerfd_settime => events::timerfd_settime,

    // Asynchronous I/O.
    __NR_io_uring_setup => uring::setup,
    __NR_io_uring_enter => uring::enter,
    __NR_io_uring_register => uring::register,
    __NR_io_setup => aio::io_setup,
    __NR_io_destroy => aio::io_destroy,
    __NR_io_submit => aio::io_submit,
    __NR_io_cancel => aio::io_cancel,
    __NR_io_getevents => aio::io_getevents,
    __NR_io_pgetevents => aio::io_pgetevents,

    // Sockets.
    __NR_socket => sockets::socket,
    __NR_socketpair => sockets::socketpair,
    __NR_bind => sockets::bind,
    __NR_listen => sockets::listen,
    __NR_accept => sockets::accept,
    __NR_accept4 => sockets::accept4,
    __NR_connect => sockets::connect,
    __NR_shutdown => sockets::shutdown,
    __NR_getsockname => sockets::getsockname,
    __NR_getpeername => sockets::getpeername,
    __NR_getsockopt => sockets::getsockopt,
    __NR_setsockopt => sockets::setsockopt,
    __NR_sendto => messages::sendto,
    __NR_sendmsg => messages::sendmsg,
    __NR_sendmmsg => messages::sendmmsg,
    __NR_recvfrom => messages::recvfrom,
    __NR_recvmsg => messages::recvmsg,
    __NR_recvmmsg => messages::recvmmsg,

    // Paths and metadata.
    __NR_openat => paths::openat,
    __NR_openat2 => paths::openat2,
    __NR_memfd_create => memfd::memfd_create,
    __NR_mkdirat => paths::mkdirat,
    __NR_mknodat => paths::mknodat,
    __NR_symlinkat => paths::symlinkat,
    __NR_linkat => paths::linkat,
    __NR_unlinkat => paths::unlinkat,
    __NR_renameat => paths::renameat,
    __NR_renameat2 => paths::renameat2,
    __NR_readlinkat => paths::readlinkat,
    #[cfg(target_arch = "x86_64")]
    __NR_getdents => directories::getdents,
    __NR_getdents64 => directories::getdents64,
    __NR_chdir => directories::chdir,
    __NR_fchdir => directories::fchdir,
    __NR_chroot => directories::chroot,
    __NR_getcwd => directories::getcwd,
    __NR_umask => directories::umask,
    __NR_fstat => stat::fstat,
    __NR_newfstatat => stat::newfstatat,
    __NR_statx => stat::statx,
    __NR_statfs => stat::statfs,
    __NR_fstatfs => stat::fstatfs,
    __NR_faccessat => stat::faccessat,
    __NR_faccessat2 => stat::faccessat2,
    __NR_fchmod => attributes::fchmod,
    __NR_fchmodat => attributes::fchmodat,
    __NR_fchmodat2 => attributes::fchmodat2,
    __NR_fchown => attributes::fchown,
    __NR_fchownat => attributes::fchownat,
    __NR_utimensat => attributes::utimensat,
    __NR_truncate => attributes::truncate,
    __NR_ftruncate => attributes::ftruncate,
    __NR_getxattr => xattrs::getxattr,
    __NR_lgetxattr => xattrs::lgetxattr,
    __NR_fgetxattr => xattrs::fgetxattr,
    __NR_listxattr => xattrs::listxattr,
    __NR_llistxattr => xattrs::llistxattr,
    __NR_flistxattr => xattrs::flistxattr,
    __NR_setxattr => xattrs::setxattr,
    __NR_lsetxattr => xattrs::lsetxattr,
    __NR_fsetxattr => xattrs::fsetxattr,
    __NR_removexattr => xattrs::removexattr,
    __NR_lremovexattr => xattrs::lremovexattr,
    __NR_fremovexattr => xattrs::fremovexattr,
    #[cfg(target_arch = "x86_64")]
    __NR_inotify_init => inotify::inotify_init,
    __NR_inotify_init1 => inotify::inotify_init1,
    __NR_inotify_add_watch => inotify::inotify_add_watch,
    __NR_inotify_rm_watch => inotify::inotify_rm_watch,
    __NR_fsync => storage::fsync,
    __NR_fdatasync => storage::fsync,
    __NR_sync => storage::sync,
    __NR_syncfs => storage::syncfs,
    __NR_sync_file_range => storage::sync_file_range,
    __NR_fallocate => storage::fallocate,
    __NR_fadvise64 => storage::fadvise64,
    __NR_readahead => storage::readahead,
    __NR_flock => locks::flock,
    __NR_mount => mounts::mount,
    __NR_umount2 => mounts::umount2,
    __NR_fsopen => mount_steps::fsopen,
    __NR_fspick => mount_steps::fspick,
    __NR_fsconfig => mount_steps::fsconfig,
    __NR_fsmount => mount_steps::fsmount,
    __NR_open_tree => mount_steps::open_tree,
    __NR_move_mount => mount_steps::move_mount,
    __NR_mount_setattr => mount_steps::mount_setattr,
    #[cfg(target_arch = "x86_64")]
    __NR_open => legacy_paths::open,
    #[cfg(target_arch = "x86_64")]
    __NR_creat => legacy_paths::creat,
    #[cfg(target_arch = "x86_64")]
    __NR_stat => legacy_paths::stat,
    #[cfg(target_arch = "x86_64")]
    __NR_lstat => legacy_paths::lstat,
    #[cfg(target_arch = "x86_64")]
    __NR_access => legacy_paths::access,
    #[cfg(target_arch = "x86_64")]
    __NR_readlink => legacy_paths::readlink,
    #[cfg(target_arch = "x86_64")]
    __NR_mkdir => legacy_paths::mkdir,
    #[cfg(target_arch = "x86_64")]
    __NR_mknod => legacy_paths::mknod,
    #[cfg(target_arch = "x86_64")]
    __NR_link => legacy_paths::link,
    #[cfg(target_arch = "x86_64")]
    __NR_symlink => legacy_paths::symlink,
    #[cfg(target_arch = "x86_64")]
    __NR_unlink => legacy_paths::unlink,
    #[cfg(target_arch = "x86_64")]
    __NR_rmdir => legacy_paths::rmdir,
    #[cfg(target_arch = "x86_64")]
    __NR_rename => legacy_paths::rename,
    #[cfg(target_arch = "x86_64")]
    __NR_chmod => legacy_paths::chmod,
    #[cfg(target_arch = "x86_64")]
    __NR_chown => legacy_paths::chown,
    #[cfg(target_arch = "x86_64")]
    __NR_lchown => legacy_paths::lchown,
    #[cfg(target_arch = "x86_64")]
    __NR_utime => legacy_paths::utime,
    #[cfg(target_arch = "x86_64")]
    __NR_utimes => legacy_paths::utimes,
    #[cfg(target_arch = "x86_64")]
    __NR_futimesat => legacy_paths::futimesat,

    // Memory.

    // System V IPC and POSIX message queues.
    __NR_msgget => ipc::messages::msgget,
    __NR_msgsnd => ipc::messages::msgsnd,
    __NR_msgrcv => ipc::messages::msgrcv,
    __NR_msgctl => ipc::messages::msgctl,
    __NR_semget => ipc::semaphores::semget,
    __NR_semop => ipc::semaphores::semop,
    __NR_semtimedop => ipc::semaphores::semtimedop,
    __NR_semctl => ipc::semaphores::semctl,
    __NR_shmget => ipc::segments::shmget,
    __NR_shmat => ipc::segments::shmat,
    __NR_shmdt => ipc::segments::shmdt,
    __NR_shmctl => ipc::segments::shmctl,
    __NR_mq_open => ipc::named::mq_open,
    __NR_mq_unlink => ipc::named::mq_unlink,
    __NR_mq_timedsend => ipc::named::mq_timedsend,
    __NR_mq_timedreceive => ipc::named::mq_timedreceive,
    __NR_mq_notify => ipc::named::mq_notify,
    __NR_mq_getsetattr => ipc::named::mq_getsetattr,

    // Processes.
    #[cfg(target_arch = "x86_64")]
    __NR_arch_prctl => settings::arch_prctl,
    __NR_clone => process::clone,
    __NR_clone3 => process::clone3,
    __NR_unshare => process::unshare,
    __NR_execve => process::execve,
    __NR_execveat => process::execveat,
    __NR_exit => process::exit,
    __NR_exit_group => process::exit_group,
    #[cfg(target_arch = "x86_64")]
    __NR_fork => process::fork,
    __NR_prctl => settings::prctl,
    __NR_personality => settings::personality,
    __NR_kcmp => kcmp::kcmp,
    __NR_pidfd_getfd => pidfd::pidfd_getfd,
    __NR_pidfd_open => pidfd::pidfd_open,
    __NR_ptrace => ptrace::ptrace,
    __NR_set_tid_address => process::set_tid_address,
    #[cfg(target_arch = "x86_64")]
    __NR_vfork => process::vfork,
    __NR_getrusage => wait::getrusage,
    __NR_times => wait::times,
    __NR_wait4 => wait::wait4,
    __NR_waitid => wait::waitid,
    __NR_futex => futex::futex,
    __NR_get_robust_list => futex::get_robust_list,
    __NR_set_robust_list => futex::set_robust_list,

    // Ids, credentials and limits.
    __NR_getegid => ids::getegid,
    __NR_geteuid => ids::geteuid,
    __NR_getgid => ids::getgid,
    __NR_getgroups => ids::getgroups,
    __NR_getpgid => ids::getpgid,
    #[cfg(target_arch = "x86_64")]
    __NR_getpgrp => ids::getpgrp,
    __NR_getpid => ids::getpid,
    __NR_getppid => ids::getppid,
    __NR_getresgid => ids::getresgid,
    __NR_getresuid => ids::getresuid,
    __NR_getrlimit => ids::getrlimit,
    __NR_getsid => ids::getsid,
    __NR_gettid => ids::gettid,
    __NR_getuid => ids::getuid,
    __NR_prlimit64 => ids::prlimit64,
    __NR_setfsgid => ids::setfsgid,
    __NR_setfsuid => ids::setfsuid,
    __NR_setgid => ids::setgid,
    __NR_setgroups => ids::setgroups,
    __NR_setpgid => ids::setpgid,
    __NR_setregid => ids::setregid,
    __NR_setresgid => ids::setresgid,
    __NR_setresuid => ids::setresuid,
    __NR_setreuid => ids::setreuid,
    __NR_setrlimit => ids::setrlimit,
    __NR_setsid => ids::setsid,
    __NR_setuid => ids::setuid,
    __NR_capget => privileges::capget,
    __NR_capset => privileges::capset,

    // Signals.
    __NR_kill => signal::kill,
    __NR_pidfd_send_signal => signal::pidfd_send_signal,
    #[cfg(target_arch = "x86_64")]
    __NR_pause => signal::pause,
    __NR_rt_sigaction => signal::rt_sigaction,
    __NR_rt_sigpending => signal::rt_sigpending,
    __NR_rt_sigprocmask => signal::rt_sigprocmask,
    __NR_rt_sigqueueinfo => signal::rt_sigqueueinfo,
    __NR_rt_sigreturn => signal::rt_sigreturn,
    __NR_rt_sigsuspend => signal::rt_sigsuspend,
    __NR_rt_sigtimedwait => signal::rt_sigtimedwait,
    __NR_rt_tgsigqueueinfo => signal::rt_tgsigqueueinfo,
    __NR_sigaltstack => signal::sigaltstack,
    __NR_tgkill => signal::tgkill,
    __NR_tkill => signal::tkill,

    // Time.
    #[cfg(target_arch = "x86_64")]
    __NR_alarm => timers::alarm,
    __NR_adjtimex => discipline::adjtimex,
    __NR_clock_adjtime => discipline::clock_adjtime,
    __NR_clock_getres => time::clock_getres,
    __NR_clock_gettime => time::clock_gettime,
    __NR_clock_nanosleep => time::clock_nanosleep,
    __NR_clock_settime => time::clock_settime,
    __NR_getitimer => timers::getitimer,
    __NR_gettimeofday => time::gettimeofday,
    __NR_nanosleep => time::nanosleep,
    __NR_setitimer => timers::setitimer,
    __NR_settimeofday => time::settimeofday,
    __NR_timer_create => timers::timer_create,
    __NR_timer_delete => timers::timer_delete,
    __NR_timer_getoverrun => timers::timer_getoverrun,
    __NR_timer_gettime => timers::timer_gettime,
    __NR_timer_settime => timers::timer_settime,
    #[cfg(target_arch = "x86_64")]
    __NR_time => time::time,

    // Memory.
    __NR_brk => memory::brk,
    __NR_madvise => memory::madvise,
    __NR_mincore => memory::mincore,
    __NR_mlock => memory::mlock,
    __NR_mlock2 => memory::mlock2,
    __NR_mlockall => memory::mlockall,
    __NR_mmap => memory::mmap,
    __NR_mprotect => memory::mprotect,
    __NR_mremap => memory::mremap,
    __NR_msync => memory::msync,
    __NR_munlock => memory::munlock,
    __NR_munlockall => memory::munlockall,
    __NR_munmap => memory::munmap,
    __NR_process_vm_readv => memory::process_vm_readv,
    __NR_process_vm_writev => memory::process_vm_writev,
    __NR_remap_file_pages => memory::remap_file_pages,

    // Scheduling.
    __NR_getcpu => schedule::getcpu,
    __NR_getpriority => schedule::getpriority,
    __NR_ioprio_get => io_priority::ioprio_get,
    __NR_ioprio_set => io_priority::ioprio_set,
    __NR_membarrier => schedule::membarrier,
    __NR_sched_get_priority_max => schedule::sched_get_priority_max,
    __NR_sched_get_priority_min => schedule::sched_get_priority_min,
    __NR_sched_getaffinity => schedule::sched_getaffinity,
    __NR_sched_getattr => schedule::sched_getattr,
    __NR_sched_getparam => schedule::sched_getparam,
    __NR_sched_getscheduler => schedule::sched_getscheduler,
    __NR_sched_rr_get_interval => schedule::sched_rr_get_interval,
    __NR_sched_setaffinity => schedule::sched_setaffinity,
    __NR_sched_setattr => schedule::sched_setattr,
    __NR_sched_setparam => schedule::sched_setparam,
    __NR_sched_setscheduler => schedule::sched_setscheduler,
    __NR_sched_yield => schedule::sched_yield,
    __NR_setpriority => schedule::setpriority,

    // The machine.
    __NR_getrandom => system::getrandom,
    __NR_reboot => system::reboot,
    __NR_setdomainname => system::setdomainname,
    __NR_sethostname => system::sethostname,
    __NR_sysinfo => system::sysinfo,
    __NR_syslog => system::syslog,
    __NR_uname => system::uname,

    // Not implemented, and not logged.
    __NR_rseq => optional,
}
