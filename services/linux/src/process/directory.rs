//! Finds the process of a thread's id, with no lock that unrelated programs share.

use super::Process;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Error, Mutex, Result};

const BUCKETS: usize = 64;

/// `proc` may give an id out again just before its former holder is removed here. So the entries of
/// a bucket are in order of age: a search finds the youngest, and a removal takes the oldest.
type Bucket = Mutex<Vec<(Pid, Arc<Process>)>>;

/// Every thread, with the first of each process that has not been waited for.
pub struct Directory {
    buckets: Vec<Bucket>,
    count: AtomicUsize,
}

impl Directory {
    pub fn new() -> Result<Self> {
        let buckets = Vec::collect((0..BUCKETS).map(|_| Bucket::default()))?;
        Ok(Self { buckets, count: AtomicUsize::new(0) })
    }

    fn bucket(&self, tid: Pid) -> &Bucket {
        &self.buckets[tid.0 as usize % BUCKETS]
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn insert(&self, cx: &Context, tid: Pid, process: Arc<Process>) -> Result<()> {
        self.bucket(tid).lock(cx).push((tid, process))?;
        self.count.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn remove(&self, cx: &Context, tid: Pid) -> Option<Arc<Process>> {
        let mut bucket = self.bucket(tid).lock(cx);
        let oldest = bucket.iter().position(|&(id, _)| id == tid)?;
        self.count.fetch_sub(1, Relaxed);
        let (_, process) = bucket.remove(oldest);
        if bucket.is_empty() {
            // What a crowd has made of the buckets would keep much of the heap in use.
            *bucket = Vec::new();
        }
        Some(process)
    }

    pub fn find(&self, cx: &Context, tid: Pid) -> Result<Arc<Process>> {
        let bucket = self.bucket(tid).lock(cx);
        bucket.iter().rfind(|&&(id, _)| id == tid).map(|(_, it)| it.clone()).ok_or(Error::SRCH)
    }

    /// Every process, in no particular order, provided that none comes or goes meanwhile.
    pub fn processes<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = Arc<Process>> {
        let entries = |bucket: &'a Bucket| (0..).map_while(|at| bucket.lock(cx).get(at).cloned());
        let threads = self.buckets.iter().flat_map(entries);
        threads.filter_map(|(tid, process)| (tid == process.pid).then_some(process))
    }
}
