//! The files of `/proc` and `/sys` whose text the shim writes, each with its path and its mode.

use crate::nodes::GroupId;
use crate::processes::Pid;
use mortise_service::Wire;

/// One of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Report {
    /// About the machine.
    System(SystemReport),
    /// A value in `/proc/sys`.
    Setting(Setting),
    /// About a process or a thread.
    Process(Subject, ProcessReport),
    /// About a descriptor of a process.
    Descriptor(Pid, u32),
    /// The numbers of the cores, as a range.
    Cores,
    /// About a control group.
    Group(GroupId, GroupFile),
    /// About the network, in the words of `net`.
    Network(crate::network::Report),
}

/// Whom a directory of `/proc` is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Subject {
    /// The process.
    pub pid: Pid,
    /// The thread, in `/proc/PID/task/TID`.
    pub thread: Option<Pid>,
}

impl Subject {
    /// The thread, or else the process's first.
    pub fn tid(self) -> Pid {
        self.thread.unwrap_or(self.pid)
    }
}

macro_rules! reports {
    ($(#[$doc:meta])* $name:ident { $($report:ident = $path:literal $mode:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
        pub enum $name {
            $(#[doc = concat!("`", $path, "`.")] $report,)*
        }

        impl $name {
            /// Each of them, with its path and its mode.
            pub const ALL: &[(Self, &str, u16)] = &[$((Self::$report, $path, $mode),)*];
        }
    };
}

reports! {
    /// A file of `/proc` about the whole machine.
    SystemReport {
        CommandLine = "cmdline" 0o444,
        Processors = "cpuinfo" 0o444,
        Load = "loadavg" 0o444,
        Locks = "locks" 0o444,
        Memory = "meminfo" 0o444,
        UnixSockets = "net/unix" 0o444,
        Statistics = "stat" 0o444,
        Swaps = "swaps" 0o444,
        Queues = "sysvipc/msg" 0o444,
        Sets = "sysvipc/sem" 0o444,
        Segments = "sysvipc/shm" 0o444,
        Uptime = "uptime" 0o444,
        Version = "version" 0o444,
        Paging = "vmstat" 0o444,
    }
}

reports! {
    /// A file of `/proc/sys`. It is writable only if a new value takes effect.
    Setting {
        AsynchronousLimit = "fs/aio-max-nr" 0o444,
        AsynchronousRoom = "fs/aio-nr" 0o444,
        FileLimit = "fs/file-max" 0o444,
        EventLimit = "fs/inotify/max_queued_events" 0o444,
        WatchLimit = "fs/inotify/max_user_watches" 0o444,
        NamedMessages = "fs/mqueue/msg_max" 0o644,
        NamedMessageBytes = "fs/mqueue/msgsize_max" 0o644,
        NamedQueues = "fs/mqueue/queues_max" 0o644,
        DescriptorLimit = "fs/nr_open" 0o444,
        PipeLimit = "fs/pipe-max-size" 0o444,
        Machine = "kernel/arch" 0o444,
        LastCapability = "kernel/cap_last_cap" 0o444,
        DomainName = "kernel/domainname" 0o644,
        HostName = "kernel/hostname" 0o644,
        MessageBytes = "kernel/msgmax" 0o644,
        QueueBytes = "kernel/msgmnb" 0o644,
        Queues = "kernel/msgmni" 0o644,
        GroupLimit = "kernel/ngroups_max" 0o444,
        Release = "kernel/osrelease" 0o444,
        System = "kernel/ostype" 0o444,
        PidLimit = "kernel/pid_max" 0o444,
        BootId = "kernel/random/boot_id" 0o444,
        Entropy = "kernel/random/entropy_avail" 0o444,
        PoolSize = "kernel/random/poolsize" 0o444,
        Uuid = "kernel/random/uuid" 0o444,
        Semaphores = "kernel/sem" 0o644,
        SegmentPages = "kernel/shmall" 0o644,
        SegmentBytes = "kernel/shmmax" 0o644,
        Segments = "kernel/shmmni" 0o644,
        Tainted = "kernel/tainted" 0o444,
        ThreadLimit = "kernel/threads-max" 0o444,
        Version = "kernel/version" 0o444,
        MappingLimit = "vm/max_map_count" 0o444,
        LowestAddress = "vm/mmap_min_addr" 0o444,
        Overcommit = "vm/overcommit_memory" 0o444,
    }
}

reports! {
    /// A file of `/proc/PID`, and of each of its threads.
    ProcessReport {
        Auxiliary = "auxv" 0o400,
        Group = "cgroup" 0o444,
        CommandLine = "cmdline" 0o444,
        Name = "comm" 0o644,
        Environment = "environ" 0o400,
        Limits = "limits" 0o444,
        Maps = "maps" 0o444,
        Mounts = "mountinfo" 0o444,
        KillScore = "oom_score" 0o444,
        KillAdjustment = "oom_score_adj" 0o644,
        MapDetails = "smaps" 0o444,
        MapTotals = "smaps_rollup" 0o444,
        Statistics = "stat" 0o444,
        Memory = "statm" 0o444,
        Status = "status" 0o444,
    }
}

reports! {
    /// A file in the directory of a control group.
    GroupFile {
        Controllers = "cgroup.controllers" 0o444,
        Processes = "cgroup.procs" 0o644,
        SubtreeControl = "cgroup.subtree_control" 0o644,
        ProcessorTime = "cpu.stat" 0o444,
        ProcessorWeight = "cpu.weight" 0o644,
        MemoryUsed = "memory.current" 0o444,
        MemoryEvents = "memory.events" 0o444,
        MemoryLimit = "memory.max" 0o644,
        MemoryPeak = "memory.peak" 0o444,
        Threads = "pids.current" 0o444,
        ThreadLimit = "pids.max" 0o644,
    }
}
