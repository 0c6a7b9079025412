//! Tests of the service against e2fsprogs, on disks in memory.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

mod crashes;
mod damage;
mod directories;
mod files;
mod image;
mod journal;
mod memory;
mod rig;
mod workload;
